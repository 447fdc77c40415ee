use std::collections::BTreeMap;

/// What has become of one direction's messages.
pub struct Tally {
    /// Such as `bridge "cloud", outbound`.
    label: String,
    /// Since the status last took them.
    pub passed: u64,
    pub dropped: u64,
    /// Why the last message was kept.
    pub refusal: Option<String>,
    drops_by_reason: BTreeMap<&'static str, u64>,
}

impl Tally {
    pub fn new(label: String) -> Self {
        Self { label, passed: 0, dropped: 0, refusal: None, drops_by_reason: BTreeMap::new() }
    }

    /// `count` messages are kept on this connection.
    #[cold]
    pub fn note_kept(&mut self, reason: &'static str, count: usize) {
        let refusal = format!(
            "the remote refuses a message: {reason}; it is kept and tried again, unless refused = \"drop\""
        );
        if count.is_power_of_two() {
            log::warn!("{}: {refusal} ({count} on this connection)", self.label);
        }
        self.refusal = Some(refusal);
    }

    /// The log gets the first of each reason, and then ever fewer.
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
