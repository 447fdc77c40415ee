use super::{Config, ListenerSettings};
use crate::model::{SHARDS_MAX, Size, Span};
use crate::store::Storage;
use std::ops::RangeInclusive;

const MQTT_PACKET_BYTES_MAX: u64 = 268_435_460;
const TEBIBYTE: u64 = 1 << 40;
const DISK_BYTES: RangeInclusive<u64> = 64 << 10..=1024 * TEBIBYTE;

impl Config {
    /// The rules that a value's type does not state.
    pub(crate) fn validate(&self) -> Result<(), String> {
        let Self { mqtt, limits, queue, store, .. } = self;
        let numbers: [(&str, usize, RangeInclusive<u64>); 21] = [
            ("cluster.buffer_bytes", self.cluster.buffer_bytes.0, 1 << 20..=TEBIBYTE),
            ("history.bytes", self.history.bytes.0, 0..=TEBIBYTE),
            ("history.entries", self.history.entries, 2..=1024),
            // The history has to hold the connections that are counted.
            ("flapping.connections", self.flapping.connections, 2..=self.history.entries as u64),
            ("hooks.workers", self.hooks.workers, 1..=4096),
            ("hooks.queue", self.hooks.queue, 1..=u64::MAX),
            ("threads", self.threads, 0..=SHARDS_MAX as u64),
            ("limits.packet_bytes", limits.packet_bytes.0, 32..=MQTT_PACKET_BYTES_MAX),
            ("limits.connect_bytes", limits.connect_bytes.0, 32..=MQTT_PACKET_BYTES_MAX),
            // An id, percent-encoded, has to fit the topic of its events.
            ("limits.client_id_bytes", limits.client_id_bytes.0, 23..=16_384),
            ("limits.topic_levels", limits.topic_levels, 1..=1024),
            ("limits.subscriptions", limits.subscriptions, 1..=10_000_000),
            ("limits.connections", limits.connections, 1..=1_000_000_000),
            ("limits.sessions", limits.sessions, 1..=1_000_000_000),
            ("limits.mailbox_bytes", limits.mailbox_bytes.0, 4096..=TEBIBYTE),
            ("queue.messages", queue.messages.unwrap_or(1), 1..=1_000_000_000),
            ("queue.bytes", queue.bytes.map_or(1, |size| size.0), 1..=u64::MAX),
            ("queue.total_bytes", queue.total_bytes.0, 1..=u64::MAX),
            (
                "queue.application.bytes",
                queue.application.bytes.map_or(1, |size| size.0),
                1..=u64::MAX,
            ),
            ("store.segment_bytes", store.segment_bytes.0, 4096..=TEBIBYTE),
            ("store.buffer_bytes", store.buffer_bytes.0, 4096..=TEBIBYTE),
        ];
        for (key, value, range) in numbers {
            if !range.contains(&(value as u64)) {
                let most = if *range.end() == u64::MAX {
                    String::new()
                } else {
                    format!(" and at most {}", range.end())
                };
                return Err(format!(
                    "{key} is {value}; it must be at least {}{most}",
                    range.start()
                ));
            }
        }
        if let Some(Size(bytes)) =
            store.disk_bytes.filter(|size| !DISK_BYTES.contains(&(size.0 as u64)))
        {
            return Err(format!(
                "store.disk_bytes is {bytes}; it must be at least {} and at most {}",
                DISK_BYTES.start(),
                DISK_BYTES.end()
            ));
        }
        let auth_timeouts = self.listeners.iter().filter_map(|l| Some(l.auth.as_ref()?.timeout));
        let spans: [(&str, Option<Span>, u64); 10] = [
            ("flapping.window", Some(self.flapping.window), 100),
            ("flapping.hold", Some(self.flapping.hold), 100),
            ("mqtt.sys_interval", Some(mqtt.sys_interval).filter(|span| !span.0.is_zero()), 100),
            ("hooks.intercept_timeout", Some(self.hooks.intercept_timeout), 1),
            ("auth.timeout", auth_timeouts.chain([self.auth.timeout]).min(), 1),
            ("mqtt.connect_timeout", Some(mqtt.connect_timeout), 1),
            ("mqtt.keep_alive_max", mqtt.keep_alive_max, 1000),
            ("mqtt.resend_after", mqtt.resend_after, 10),
            ("queue.application.age", queue.application.age, 1000),
            ("shutdown.hold_wills", self.shutdown.hold_wills, 1),
        ];
        if let Some((key, _, least_ms)) =
            spans.iter().find(|(_, span, least)| span.is_some_and(|s| s.ms() < *least))
        {
            return Err(format!("{key} must be at least {least_ms}ms"));
        }
        if mqtt.keep_alive_max.is_some_and(|most| most > Span::seconds(u16::MAX.into())) {
            return Err("mqtt.keep_alive_max must be at most 65535s".into());
        }
        if (1..3000).contains(&mqtt.tcp_timeout.ms()) {
            return Err("mqtt.tcp_timeout must be at least 3s, or \"0s\" to turn it off".into());
        }
        if !mqtt.allow_control_characters {
            self.bridges.iter().try_for_each(|bridge| bridge.check_text())?;
        }
        self.cluster.validate()?;
        if self.cluster.is_on() && self.storage == Storage::Memory {
            return Err(
                "storage is \"memory\", but a node of a cluster keeps its log in JetStream".into(),
            );
        }
        if self.listeners.is_empty() {
            return Err("the list of listeners is empty; add a [[listener]] or leave it out".into());
        }
        for ListenerSettings { url, origins, tls, .. } in &self.listeners {
            if tls.is_some() && !url.is_tls {
                return Err(format!(
                    "{url} has TLS settings and no TLS; use the scheme mqtts or wss"
                ));
            }
            if origins.is_some() && url.websocket_path.is_none() {
                return Err(format!(
                    "{url} has origins and no WebSocket; use the scheme ws or wss"
                ));
            }
        }
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.@:".contains(c);
        if !(1..=255).contains(&self.node.len()) || !self.node.chars().all(is_plain) {
            return Err(format!(
                "node {:?} must be 1 to 255 letters, digits or any of - _ . @ :",
                self.node
            ));
        }
        Ok(())
    }
}
