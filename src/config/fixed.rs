//! The settings that only a restart changes.

use super::{Config, ListenerSettings};
use std::fmt::Debug;

impl Config {
    /// Puts them back to what `running` has, and names those that differed.
    pub(crate) fn keep_fixed(&mut self, running: &Self) -> Vec<&'static str> {
        let mut changed = Vec::new();
        macro_rules! keep {
            ($($first:ident $(.$rest:ident)*),*) => {$(
                if !alike(&self.$first$(.$rest)*, &running.$first$(.$rest)*) {
                    changed.push(concat!(stringify!($first) $(, ".", stringify!($rest))*));
                    self.$first$(.$rest)*.clone_from(&running.$first$(.$rest)*);
                }
            )*};
        }
        keep!(node, threads, pin_threads, data_dir, storage, sync, store, hooks);
        keep!(admin.address, log.format, limits.mailbox_bytes, mqtt.tcp_timeout);
        // Connected clients have been told these.
        keep!(mqtt.receive_maximum, mqtt.topic_aliases, mqtt.tcp_timeout);

        if self.admin.tls.is_some() != running.admin.tls.is_some() {
            changed.push("admin.tls");
            self.admin.tls.clone_from(&running.admin.tls);
        }
        if self.webhooks != running.webhooks {
            changed.push("webhook");
            self.webhooks.clone_from(&running.webhooks);
        }
        if self.cluster != running.cluster {
            changed.push("cluster");
            self.cluster.clone_from(&running.cluster);
        }
        if self.bridges != running.bridges {
            changed.push("bridge");
            self.bridges.clone_from(&running.bridges);
        }

        let (mut wanted, mut all_found) = (std::mem::take(&mut self.listeners), true);
        let successor = |old: &ListenerSettings| {
            let at = wanted.iter().position(|new| new.url == old.url);
            all_found &= at.is_some();
            at.map_or_else(|| old.clone(), |at| wanted.remove(at))
        };
        self.listeners = running.listeners.iter().map(successor).collect();
        if !all_found || !wanted.is_empty() {
            changed.push("listener.url");
        }
        changed
    }
}

/// Not for settings that hide their secrets from `Debug`.
fn alike<T: Debug>(a: &T, b: &T) -> bool {
    format!("{a:?}") == format!("{b:?}")
}
