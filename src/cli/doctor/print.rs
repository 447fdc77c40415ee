//! The checks as a table with the fixes, and as JSON.

use super::checks::{Check, CheckResult, Fix, Workload};
use bytesize::ByteSize;
use comfy_table::{Table, presets};
use serde::Serialize;

#[derive(Serialize)]
struct JsonReport<'a> {
    checks: Vec<JsonCheck<'a>>,
    connections: u64,
    ok: bool,
    shards: u64,
    tls: bool,
}

#[derive(Serialize)]
struct JsonCheck<'a> {
    fix: Option<&'a str>,
    has: Option<u64>,
    name: &'a str,
    needs: u64,
    verdict: CheckResult,
}

pub fn text(workload: &Workload, checks: &[Check]) -> String {
    let transport = if workload.is_tls { "with TLS" } else { "without TLS" };
    let mut paragraphs = vec![
        format!("connections: {}, {transport}; shards: {}", workload.connections, workload.shards),
        table(checks),
    ];
    let having = |verdict| checks.iter().filter(move |check| check.verdict() == verdict);
    let mut sysctls = Vec::new();
    for check in having(CheckResult::Short) {
        match &check.fix {
            Fix::Sysctl(line) => sysctls.push(format!("    {line}")),
            Fix::Advice(advice) => paragraphs.push(advice.clone()),
        }
    }
    if !sysctls.is_empty() {
        let how = "Put this in /etc/sysctl.d/60-batonmq.conf, run `sysctl --system`, \
                   and restart the broker:";
        paragraphs.insert(2, format!("{how}\n\n{}", sysctls.join("\n")));
    }
    if having(CheckResult::Unknown).next().is_some() {
        paragraphs.push("What is unknown could not be read; in a container, see the host.".into());
    } else if having(CheckResult::Short).next().is_none() {
        paragraphs.push("Nothing is short.".into());
    }
    paragraphs.join("\n\n")
}

fn table(checks: &[Check]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(["LIMIT", "HAS", "NEEDS", "VERDICT", "FOR"]);
    for check in checks {
        let amount = |n: u64| if check.is_bytes { ByteSize(n).to_string() } else { n.to_string() };
        let verdict = match check.verdict() {
            CheckResult::Ok => "ok",
            CheckResult::Short => "SHORT",
            CheckResult::Unknown => "unknown",
        };
        let has = check.has.map_or("-".into(), amount);
        let needs = amount(check.needs);
        table.add_row([check.name, &has, &needs, verdict, check.purpose]);
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

pub fn json(workload: &Workload, checks: &[Check], is_enough: bool) -> String {
    let report = JsonReport {
        checks: checks.iter().map(json_check).collect(),
        connections: workload.connections,
        ok: is_enough,
        shards: workload.shards,
        tls: workload.is_tls,
    };
    serde_json::to_string_pretty(&report).expect("a report is plain data")
}

fn json_check(check: &Check) -> JsonCheck<'_> {
    let (Fix::Sysctl(fix) | Fix::Advice(fix)) = &check.fix;
    let verdict = check.verdict();
    let fix = (verdict == CheckResult::Short).then_some(fix.as_str());
    JsonCheck { fix, has: check.has, name: check.name, needs: check.needs, verdict }
}
