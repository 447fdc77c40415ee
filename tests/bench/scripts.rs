//! The scripts, at a size that only shows that they work.

use crate::support::tools::{python, repository};
use std::io::Write;
use std::process::{Command, Output};

const COMPARISON: &str = "\
not found, left out: rumqttd
pairs-q0 (per_cpu_s), threads=1
  batonmq       4,000,000.0  first/this   1.00  per_s=3,000,000
  flashmq       1,000,000.0  first/this   4.00  per_s=900,000
  <b>&              FAILED: lost
latency (p50_us), threads=2
  batonmq              80.0  first/this   1.00  p99_us=99
  mosquitto            20.0  first/this   4.00  p99_us=99
";

fn script(name: &str) -> Command {
    let mut command = python();
    command.arg(repository(name)).env("BATONMQ", env!("CARGO_BIN_EXE_batonmq"));
    command
}

fn text(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

fn chart(comparison: &str) -> Output {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(comparison.as_bytes()).unwrap();
    script("scripts/chart.py").arg(file.path()).output().unwrap()
}

#[test]
fn load_figures_have_a_row_for_each_scenario() {
    let scenarios = ["sockets", "filters", "tls", "tail-retained", "grow-retained"];
    let small = "--brokers batonmq --rounds 1 --seconds 0.2 --size 500 --sockets 50 --rate 500";
    let output = script("scripts/figures.py")
        .arg("load")
        .args(scenarios)
        .args(small.split(' '))
        .output()
        .unwrap();
    let tables = text(&output);
    assert!(output.status.success(), "{tables}");
    assert!(tables.contains("each of 50 idle clients"), "{tables}");
    assert!(scenarios[1..].iter().all(|name| tables.contains(&format!("| {name}"))), "{tables}");
}

#[test]
fn load_figures_name_a_missing_program() {
    let output = script("scripts/figures.py")
        .arg("load")
        .env("FLASHMQ", "/no/such/program")
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(text(&output).contains("set FLASHMQ"));
}

#[test]
fn a_short_soak_checks_its_flow_and_reports_its_bursts() {
    let output = script("scripts/soak.py").args(["--minutes", "0.02", "--size", "400"]).output();
    let report = text(&output.unwrap());
    assert!(report.contains("all correct") && report.contains("The last burst"), "{report}");
}

#[test]
fn a_soak_tells_a_leak_from_a_plateau() {
    let code = "from soak import Cycle, report_memory
assert report_memory([Cycle(n % 3 == 2, 200, min(90, 30 + 10 * n)) for n in range(30)])
assert not report_memory([Cycle(n % 3 == 2, 200, 30 + n) for n in range(30)])";
    let output = python().current_dir(repository("scripts")).args(["-c", code]).output().unwrap();
    assert!(output.status.success(), "{}", text(&output));
}

#[test]
fn a_chart_draws_a_loss_as_long_as_a_like_win() {
    let svg = text(&chart(COMPARISON));
    let bars = svg.lines().filter(|line| line.starts_with("<rect"));
    let widths: Vec<_> = bars.map(|bar| bar.split('"').nth(5).unwrap()).collect();
    assert!(widths.len() == 2 && widths[0] == widths[1], "{svg}");
    for words in [">4.00x<", ">0.25x<", ">failed<", ">&lt;b&gt;&amp;<", ">latency, 2 threads<"] {
        assert!(svg.contains(words), "no {words} in {svg}");
    }
    assert_eq!(text(&chart(&format!("\u{feff}{}", COMPARISON.replace('\n', " \r\n\r\n")))), svg);
}

#[test]
fn a_chart_names_the_line_that_it_cannot_read() {
    let output = chart(&COMPARISON.replace("1,000,000.0", "much"));
    assert!(!output.status.success() && text(&output).contains("line 4"), "{}", text(&output));
}
