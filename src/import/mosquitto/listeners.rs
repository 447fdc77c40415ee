//! Which listeners Mosquitto starts, and on which addresses.

use super::access::AccessSources;
use super::options::{has_value, is_listed};
use super::{MosquittoVersion, Translator};
use crate::import::ImportPlan;
use crate::import::document::TomlTable;
use crate::import::line::{ConfLine, LineStatus, Section};
use crate::import::listener::{ImportedListener, LoginMethod, authority, has_ipv6};
use crate::transport::ListenUrl;
use std::net::ToSocketAddrs;

/// Any of these, before a file's first `listener`, starts the default listener as well.
const DEFAULT_LISTENER_KEYS: &str = "port bind_address bind_interface cafile capath certfile keyfile tls_engine \
    ciphers ciphers_tls1.3 dhparamfile psk_hint require_certificate crlfile \
    use_identity_as_username use_subject_as_username use_username_as_clientid max_connections \
    mount_point protocol socket_domain password_file psk_file plugin auth_plugin";

impl Translator<'_> {
    pub(super) fn listeners(&mut self) -> Vec<ImportedListener> {
        let Some((default, named)) = self.conf.listeners.split_first() else { return Vec::new() };
        let is_placed = default.0.iter().any(|line| is_listed("port bind_address", &line.key));
        let local_only =
            named.is_empty() && !is_placed && self.version != Some(MosquittoVersion::V1_6);
        if local_only && self.version.is_none() {
            let note = "without a `listener` line Mosquitto 2 serves only this machine, and so \
                        does the result. Mosquitto 1.6 serves everyone: for that, pass \
                        --mosquitto-version 1.6";
            self.plan.notes.push(note.into());
        }
        let starts = |line: &ConfLine| {
            let is_default = ["false", "-1"].iter().any(|value| has_value(line, value))
                || (line.key == "protocol" && has_value(line, "mqtt"));
            let in_1_6 =
                self.version == Some(MosquittoVersion::V1_6) && line.key == "allow_anonymous";
            in_1_6 || (is_listed(DEFAULT_LISTENER_KEYS, &line.key) && !is_default)
        };
        let has_default = named.is_empty() || default.0.iter().any(|line| starts(line));
        if !has_default {
            let why = "it comes before its file's first `listener`, and so belongs to none";
            default.classify_remaining(LineStatus::NotNeeded, why);
        }

        let sources = self.sources();
        let sections = self.conf.listeners.iter().skip(usize::from(!has_default));
        let (sections, listeners): (Vec<_>, Vec<_>) = sections
            .filter_map(|section| Some((section, self.listener(section, &sources, local_only)?)))
            .unzip();
        self.listener_limits(&sections);
        self.check_together(&listeners);
        listeners
    }

    fn listener(
        &mut self,
        section: &Section,
        sources: &AccessSources,
        local_only: bool,
    ) -> Option<ImportedListener> {
        let first_line = section.any(&["listener", "port"]);
        let port = first_line.map_or(Some(1883), |line| line.number(0..=65_535));
        let protocol = section.get("protocol");
        let leave_out = |why: &str| {
            if let Some(line) = first_line {
                line.unsupported(why);
            }
            section.classify_remaining(LineStatus::NotNeeded, "its listener is left out");
            None
        };
        let is_websocket = match (port, protocol.map_or("mqtt", ConfLine::word)) {
            (None, _) => return leave_out(""),
            (Some(0), _) => return leave_out("there are no Unix sockets, so it is left out"),
            (_, "http_api") => return leave_out("it is left out; the admin port has an API"),
            (_, "mqtt") => false,
            (_, "websockets") => true,
            _ => {
                protocol?.refuse("its value must be mqtt, websockets or http_api");
                false
            }
        };
        let tls = self.tls(section);
        let Some(access) = self.access(section, sources, local_only) else {
            let why = "Mosquitto admits nobody there, for want of a password_file or \
                       `allow_anonymous true`, so it is left out";
            self.plan.notes.push(format!("port {}: {why}", port?));
            return leave_out(why);
        };

        let scheme = match (is_websocket, tls.is_some()) {
            (false, false) => "mqtt",
            (false, true) => "mqtts",
            (true, false) => "ws",
            (true, true) => "wss",
        };
        // Mosquitto accepts any path.
        let path = if is_websocket { "/*" } else { "" };
        if let Some(line) = protocol {
            line.carried(format!("the scheme {scheme}"));
        }
        let url = |host: &String| Some(format!("{scheme}://{}{path}", authority(host, port?)));
        let urls: Vec<_> = hosts(section, local_only).iter().filter_map(url).collect();
        if let Some(line) = first_line {
            line.carried(urls.join(" and "));
        }
        self.plan.errors.extend(
            urls.iter()
                .find_map(|url| url.parse::<ListenUrl>().err())
                .map(|error| error.to_string()),
        );
        let origin = first_line.map_or("Mosquitto's default listener.".into(), ConfLine::label);
        Some(ImportedListener {
            urls,
            origin,
            table: extra_keys(section, is_websocket),
            tls,
            access,
        })
    }

    /// Runs the checks that need all listeners.
    fn check_together(&mut self, listeners: &[ImportedListener]) {
        let ImportPlan { notes, errors, .. } = &mut self.plan;
        if listeners.is_empty() {
            let hint = "Mosquitto 1.6 admits anonymous clients by default: for that, pass \
                        --mosquitto-version 1.6";
            let hint = if self.version.is_none() { hint } else { "add one" };
            errors.push(format!("no listener is left that admits anybody. {hint}"));
        }
        let urls = || listeners.iter().flat_map(|listener| &listener.urls);
        let mut addresses: Vec<_> = urls().filter_map(|url| url.split('/').nth(2)).collect();
        addresses.sort_unstable();
        if let Some([twice, _]) = addresses.windows(2).find(|pair| pair[0] == pair[1]) {
            errors.push(format!(
                "two listeners have {twice}. A listener's option before a file's first \
                 `listener` line starts one on port 1883"
            ));
        }
        let checks_names = |listener: &ImportedListener| listener.access.login != LoginMethod::None;
        let trusts_names =
            |each: &ImportedListener| !checks_names(each) && each.access.acl.is_some();
        if listeners.iter().any(checks_names) && listeners.iter().any(trusts_names) {
            let note = "on a listener with an ACL file and no password file, every client is \
                        anonymous, whatever user name it gives";
            notes.push(note.into());
        }
    }
}

fn hosts(section: &Section, local_only: bool) -> Vec<String> {
    let domain = section.get("socket_domain");
    let (ipv4, ipv6) = match domain {
        None => (true, has_ipv6()),
        Some(line) if line.word() == "ipv4" => (true, false),
        Some(line) if line.word() == "ipv6" => (false, true),
        Some(line) => {
            line.refuse("its value must be ipv4 or ipv6");
            (true, false)
        }
    };
    if let Some(line) = domain {
        line.carried("the listener's addresses");
    }
    let bound = section.get("bind_address").inspect(|line| line.carried("the listener's host"));
    let host = match bound {
        Some(line) => line.text().map(|_| line.word()),
        None => section.get("listener").and_then(|line| line.words().nth(1)),
    };
    match (host, domain) {
        (None, _) => {
            let all = if local_only { ["127.0.0.1", "::1"] } else { ["0.0.0.0", "::"] };
            all.into_iter()
                .zip([ipv4, ipv6])
                .filter(|pair| pair.1)
                .map(|pair| pair.0.into())
                .collect()
        }
        (Some(host), None) => vec![host.into()],
        // A name in a URL would bind the addresses of the other kind as well.
        (Some(host), Some(line)) => {
            let found = (host, 0).to_socket_addrs().into_iter().flatten();
            let found = found.filter(|address| address.is_ipv4() == ipv4);
            let mut hosts: Vec<_> = found.map(|address| address.ip().to_string()).collect();
            hosts.dedup();
            if hosts.is_empty() {
                line.refuse(format!("{host:?} has no such address"));
            }
            hosts
        }
    }
}

fn extra_keys(section: &Section, is_websocket: bool) -> TomlTable {
    let mut table = TomlTable::default();
    if let Some(line) = section.get("enable_proxy_protocol").filter(|l| l.number(1..=2).is_some()) {
        table.carry("proxy_protocol", true, line);
    }
    let mut origins = Vec::new();
    for line in section.all("websockets_origin") {
        line.not_needed("the listener has no WebSocket");
        if is_websocket {
            origins.extend(line.text());
            table.carry("origins", origins.clone(), line);
        }
    }
    if let Some(line) = section.get("accept_protocol_versions") {
        let all = ['3', '4', '5'].iter().all(|&version| line.value.contains(version));
        let why = "every listener speaks MQTT 3.1, 3.1.1 and 5";
        if all {
            line.not_needed(why);
        } else {
            line.refuse(format!("{why}; remove the line if that will do"));
        }
    }
    table
}
