//! Paged lists, printed as they come: a million clients need no more memory than a thousand.

use super::client::Route;
use super::error::{RemoteError, Result};
use super::print::Cell;
use super::{Context, print};
use crate::api::{ListQuery, MissingNode, Page};
use clap::Args;
use comfy_table::{ColumnConstraint, Width};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::collections::BTreeSet;
use std::mem;
use std::num::NonZeroUsize;

const PAGE_ITEMS: usize = ListQuery::LIMIT_MAX;
/// One long id would otherwise widen every row.
const CELL_CHARACTERS: usize = 80;

#[derive(Args)]
pub struct Limit {
    /// Stop after this many [default: list all]
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
}

impl Limit {
    /// Returns a query for [`Context::list`], in which `limit` is for all pages together.
    pub fn query(&self) -> ListQuery {
        ListQuery { limit: self.limit.map(usize::from), ..ListQuery::default() }
    }
}

/// A heading, and the function that returns an item's cell.
pub type Column<T> = (&'static str, fn(&T) -> String);

/// An item of any list, with the node that it has in a cluster.
#[derive(Deserialize)]
struct Item<T> {
    node: Option<String>,
    #[serde(flatten)]
    fields: T,
}

impl Context {
    /// Prints a table, or under `--json` one array.
    pub fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        query: ListQuery,
        columns: &[Column<T>],
    ) -> Result {
        let missing = if self.json {
            self.print_array(path, query)?
        } else {
            self.print_table(path, query, columns)?
        };
        require_all_nodes(&missing)
    }

    fn print_array(&self, path: &str, query: ListQuery) -> Result<Vec<MissingNode>> {
        let mut is_first = true;
        let missing = self.pages(path, query, |items| {
            let mut text = String::new();
            for item in items {
                let separator = if mem::take(&mut is_first) { '[' } else { ',' };
                text.push_str(&format!("{separator}\n{item}"));
            }
            print::write(text.as_bytes())
        })?;
        print::line(if is_first { "[]" } else { "\n]" })?;
        Ok(missing)
    }

    fn print_table<T: DeserializeOwned>(
        &self,
        path: &str,
        query: ListQuery,
        columns: &[Column<T>],
    ) -> Result<Vec<MissingNode>> {
        let headings = columns.iter().map(|(heading, _)| heading.to_string()).collect();
        let mut rows = Rows { waiting: vec![headings], widths: vec![0; columns.len()] };
        let mut is_first = true;
        let mut has_nodes = false;
        let missing = self.pages(path, query, |items| {
            for item in items {
                let item: Item<T> = self.api.parse(item)?;
                if mem::take(&mut is_first) && item.node.is_some() {
                    has_nodes = true;
                    rows.waiting[0].insert(1, "NODE".into());
                    rows.widths.push(0);
                }
                let mut row: Vec<_> =
                    columns.iter().map(|(_, cell)| cut(cell(&item.fields))).collect();
                if has_nodes {
                    row.insert(1, cut(item.node.cell()));
                }
                rows.waiting.push(row);
            }
            // A search has short pages, which should line up with each other.
            if rows.waiting.len() >= PAGE_ITEMS { rows.flush() } else { Ok(()) }
        })?;
        rows.flush()?;
        Ok(missing)
    }

    /// Passes the items of each page to `take`, and returns the nodes that did not answer.
    fn pages(
        &self,
        path: &str,
        mut query: ListQuery,
        mut take: impl FnMut(&[Value]) -> Result,
    ) -> Result<Vec<MissingNode>> {
        let mut missing = Vec::new();
        let mut left = query.limit.unwrap_or(usize::MAX);
        loop {
            query.limit = Some(left.min(PAGE_ITEMS));
            let page: Page<Value> = self.api.get(&Route::new(path).query(&query))?.reply;
            take(&page.items)?;
            missing.extend(page.missing);
            left = left.saturating_sub(page.items.len());
            query.after = page.next;
            if query.after.is_none() || left == 0 {
                return Ok(missing);
            }
        }
    }
}

/// Fails if a node did not answer, so that a script does not take the output for complete.
pub fn require_all_nodes(missing: &[MissingNode]) -> Result {
    if missing.is_empty() {
        return Ok(());
    }
    let distinct: BTreeSet<_> = missing.iter().collect();
    Err(RemoteError::MissingNodes(MissingNode::describe_all(distinct)))
}

/// A table that is printed in parts. Its columns never get narrower.
struct Rows {
    waiting: Vec<Vec<String>>,
    widths: Vec<u16>,
}

impl Rows {
    fn flush(&mut self) -> Result {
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
