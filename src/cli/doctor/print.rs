//! The checks as a table with the fixes, and as JSON.

use super::checks::{Check, CheckResult, Fix, Workload};
use bytesize::ByteSize;
use comfy_table::{Table, presets};
use serde_json::{Value, json};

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
    let one = |check: &Check| {
        let (Fix::Sysctl(fix) | Fix::Advice(fix)) = &check.fix;
        json!({
            "name": check.name,
            "has": check.has,
            "needs": check.needs,
            "verdict": check.verdict(),
            "fix": (check.verdict() == CheckResult::Short).then_some(fix),
        })
    };
    let report = json!({
        "connections": workload.connections,
        "tls": workload.is_tls,
        "shards": workload.shards,
        "ok": is_enough,
        "checks": checks.iter().map(one).collect::<Value>(),
    });
    format!("{report:#}")
}
