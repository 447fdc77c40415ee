//! Paged lists, printed as they come: a million clients need no more memory than a thousand.

use super::api::Route;
use super::{Context, Outcome, print};
use clap::Args;
use comfy_table::{ColumnConstraint, Width};
use serde_json::Value;
use std::collections::BTreeSet;
use std::mem;
use std::num::NonZeroUsize;

const PAGE_ITEMS: usize = 1000;
/// One long id would otherwise widen every row.
const CELL_CHARACTERS: usize = 80;

#[derive(Args)]
pub struct Limit {
    /// Stop after this many [default: list all]
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
}

/// A heading, and how an item gives its cell.
pub type Column = (&'static str, fn(&Value) -> String);

/// Items have it in a cluster.
const NODE: Column = ("NODE", |item| print::text(&item["node"]));

impl Context {
    /// Prints a table, or under `--json` one array.
    pub fn list(&self, route: Route, limit: Limit, columns: &[Column]) -> Outcome {
        if self.json {
            let mut separator = "";
            let missing = self.pages(route, limit, |items| {
                let mut text = String::new();
                for item in items {
                    let before = if separator.is_empty() { "[" } else { separator };
                    text.push_str(&format!("{before}\n{item}"));
                    separator = ",";
                }
                print::write(text.as_bytes())
            })?;
            print::line(if separator.is_empty() { "[]" } else { "\n]" })?;
            return heard_all(&missing);
        }
        let (mut columns, mut is_first) = (columns.to_vec(), true);
        let headings = columns.iter().map(|(heading, _)| heading.to_string()).collect();
        let mut rows = Rows { waiting: vec![headings], widths: vec![0; columns.len()] };
        let missing = self.pages(route, limit, |items| {
            if items
                .first()
                .is_some_and(|item| mem::take(&mut is_first) && item["node"].is_string())
            {
                columns.insert(1, NODE);
                rows.waiting[0].insert(1, NODE.0.into());
                rows.widths.push(0);
            }
            let row = |item| columns.iter().map(|(_, cell)| cut(cell(item))).collect();
            rows.waiting.extend(items.iter().map(row));
            // A search has short pages, which should line up with each other.
            if rows.waiting.len() >= PAGE_ITEMS { rows.flush() } else { Ok(()) }
        })?;
        rows.flush()?;
        heard_all(&missing)
    }

    /// Returns the nodes that the pages lack.
    pub fn pages(
        &self,
        route: Route,
        Limit { limit }: Limit,
        mut take: impl FnMut(&[Value]) -> Outcome,
    ) -> Outcome<Vec<Value>> {
        let mut missing = Vec::new();
        let (mut left, mut after) = (limit.map_or(usize::MAX, usize::from), None);
        loop {
            let route = route.clone().with("limit", left.min(PAGE_ITEMS)).with_some("after", after);
            let page = self.api.get(&route)?;
            let items = page["items"].as_array();
            let items = items.ok_or_else(|| format!("{} answers with no list", self.api))?;
            take(items)?;
            missing.extend_from_slice(print::items(&page["missing"]));
            left = left.saturating_sub(items.len());
            match page["next"].as_str() {
                Some(next) if left > 0 => after = Some(next.to_owned()),
                _ => return Ok(missing),
            }
        }
    }
}

/// What has been printed is true, but a script must not take it for all.
pub fn heard_all(missing: &[Value]) -> Outcome {
    let name = |node: &Value| {
        format!("node {}: {}", print::text(&node["node"]), print::text(&node["error"]))
    };
    let names: BTreeSet<_> = missing.iter().map(name).collect();
    match Vec::from_iter(names).join("; ") {
        names if names.is_empty() => Ok(()),
        names => Err(format!("this lacks what some nodes have; {names}").into()),
    }
}

/// A table that is printed in parts. Its columns never get narrower.
struct Rows {
    waiting: Vec<Vec<String>>,
    widths: Vec<u16>,
}

impl Rows {
    fn flush(&mut self) -> Outcome {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let mut table = print::table(self.waiting.drain(..));
        let needed = table.column_max_content_widths();
        for ((column, width), needed) in table.column_iter_mut().zip(&mut self.widths).zip(needed) {
            *width = (needed + column.padding_width()).max(*width);
            column.set_constraint(ColumnConstraint::Absolute(Width::Fixed(*width)));
        }
        print::line(&table.trim_fmt())
    }
}

fn cut(mut cell: String) -> String {
    if let Some((end, _)) = cell.char_indices().nth(CELL_CHARACTERS) {
        cell.replace_range(end.., "…");
    }
    cell
}
