use std::collections::BTreeMap;

/// Counts the forwarded and dropped messages of one direction.
pub struct ForwardCounters {
    /// Such as `bridge "cloud", outbound`.
    label: String,
    /// The counts since they were last added to the status.
    pub forwarded: u64,
    pub dropped: u64,
    /// Why the last message was deferred.
    pub refusal: Option<String>,
    drops_by_reason: BTreeMap<&'static str, u64>,
}

impl ForwardCounters {
    pub fn new(label: String) -> Self {
        Self { label, forwarded: 0, dropped: 0, refusal: None, drops_by_reason: BTreeMap::new() }
    }

    /// Notes a deferred message, the `count`th on this connection.
    #[cold]
    pub fn note_deferred(&mut self, reason: &'static str, count: usize) {
        let refusal = format!(
            "the remote refuses a message: {reason}; it is kept and tried again, unless refused = \"drop\""
        );
        if count.is_power_of_two() {
            log::warn!("{}: {refusal} ({count} on this connection)", self.label);
        }
        self.refusal = Some(refusal);
    }

    /// Counts a dropped message. It logs the first for each reason, and then ever fewer.
    #[cold]
    pub fn count_drop(&mut self, reason: &'static str, topic: Option<&str>) {
        self.dropped += 1;
        let count = self.drops_by_reason.entry(reason).or_default();
        *count += 1;
        if count.is_power_of_two() {
            let to = topic.map(|topic| format!(" to {topic:?}")).unwrap_or_default();
            let label = &self.label;
            log::warn!("{label}: dropped a message{to}: {reason} ({count} on this connection)");
        }
    }
}
