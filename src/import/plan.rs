//! All that an import is going to write, and its account of each line.

use super::document::{Document, comment};
use super::line::{Section, Verdict, printable};
use super::mosquitto::State;
use crate::access::credentials::Credential;
use std::fmt::Write;

#[derive(Default)]
pub struct Plan {
    /// Every line, in the order read.
    pub(super) lines: Section,
    pub(super) document: Document,
    /// What differs and belongs to no one line.
    pub(super) notes: Vec<String>,
    /// What stops the import and belongs to no one line.
    pub(super) faults: Vec<String>,
    /// Files that the configuration names and the import has to make, by path.
    pub(super) files: Vec<(String, Vec<u8>)>,
    pub(super) credentials: Vec<Credential>,
    pub(super) state: Option<State>,
}

impl Plan {
    /// A row for each line, and then the notes.
    pub fn report(&self) -> String {
        let mut text = String::new();
        for line in &self.lines.0 {
            let (verdict, note) = line.verdict().unwrap_or((Verdict::Refused, String::new()));
            let _ = writeln!(text, "{:<13}{}: {note}", name(verdict), line.label());
        }
        for note in &self.notes {
            let _ = writeln!(text, "{:<13}{}", "note", printable(note));
        }
        text
    }

    /// Fails unless the result would be at most as open as the original.
    pub fn check(&self) -> Result<(), String> {
        let refused = self.lines.0.iter().filter_map(|line| match line.verdict() {
            Some((Verdict::Refused, why)) => Some(format!("{}: {why}", line.label())),
            Some(_) => None,
            None => Some(format!("{}: it was not looked at", line.label())),
        });
        let faults: Vec<_> = refused.chain(self.faults.iter().map(|f| printable(f))).collect();
        if faults.is_empty() {
            return Ok(());
        }
        Err(format!(
            "nothing was imported. Settle this in a copy of the configuration, and import that:\n  {}",
            faults.join("\n  ")
        ))
    }

    /// What has been taken from the old state, once the plan is written.
    pub fn summary(&self) -> String {
        self.state.as_ref().map(State::summary).unwrap_or_default()
    }

    pub(super) fn is_refused(&self) -> bool {
        self.check().is_err()
    }

    /// The configuration file.
    pub(super) fn text(&self) -> String {
        let mut text = comment(
            "Written by `batonmq import`. The comment above a setting names the line that it \
             comes from. docs/reference/configuration.md lists all settings.",
        );
        let unsupported = self.lines.0.iter().filter_map(|line| match line.verdict()? {
            (Verdict::Unsupported, effect) => {
                Some(format!("Unsupported: {}: {effect}", line.label()))
            }
            _ => None,
        });
        for difference in unsupported.chain(self.notes.iter().map(|note| format!("Note: {note}"))) {
            text.extend(["#\n", &comment(&difference)]);
        }
        text + &self.document.to_string()
    }
}

fn name(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::ClusterMessage => "carried over",
        Verdict::NotNeeded => "not needed",
        Verdict::Unsupported => "unsupported",
        Verdict::Refused => "REFUSED",
    }
}
