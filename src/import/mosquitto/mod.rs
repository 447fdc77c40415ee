//! `mosquitto.conf` of versions 1.6 to 2.1, the files that it names, and `mosquitto.db`.

mod access;
mod bridge;
mod conf;
mod db;
mod dynsec;
mod limits;
mod listeners;
mod options;
mod tls;

pub use db::{Progress, State};

use super::line::Verdict;
use super::listener::{self, Login};
use super::{Paths, Plan, Target};
use conf::Conf;
use std::io::ErrorKind;
use std::path::Path;

/// A configuration does not say which Mosquitto reads it, and some lines and defaults differ.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Version {
    #[value(name = "1.6")]
    V1_6,
    #[value(name = "2.0")]
    V2_0,
    #[value(name = "2.1")]
    V2_1,
}

pub struct Source<'a> {
    pub conf: &'a Path,
    pub paths: &'a Paths,
    /// Without it, who may connect and do what is read as the strictest version would.
    pub version: Option<Version>,
    /// Mosquitto goes on running its bridges, and has the newer retained messages.
    pub is_trial: bool,
}

/// What each part of the translation works with.
struct Work<'a> {
    conf: &'a Conf,
    paths: &'a Paths,
    version: Option<Version>,
    target: &'a Target,
    plan: Plan,
}

pub fn plan(source: &Source, target: &Target, progress: Progress) -> Result<Plan, String> {
    let Source { paths, version, .. } = *source;
    let conf = Conf::read(source.conf, paths, version)?;
    let plan = Plan { lines: conf.lines.clone(), ..Plan::default() };
    let mut work = Work { conf: &conf, paths, version, target, plan };
    work.plan.document.top.set("data_dir", target.data_dir.as_str(), "");

    let listeners = work.listeners();
    listener::write(&listeners, &mut work.plan.document);
    let expiry_max_s = work.limits();
    work.logging();
    let database = work.database();
    let mut bridges: Vec<_> =
        conf.bridges.iter().filter_map(|lines| work.bridge(lines, !source.is_trial)).collect();
    options::judge_rest(&conf.lines);

    // Reading a large file takes a while, and a refused line would make it pointless.
    if let Some(path) = database.filter(|_| !work.plan.is_refused()) {
        let mut state = State::survey(&path, progress)?;
        state.expiry_max_s = expiry_max_s;
        state.keeps_retained = !source.is_trial;
        state.names_are_proved = listeners.iter().all(|each| each.access.login != Login::None);
        bridges.iter_mut().for_each(|bridge| bridge.claim_session(&mut state));
        work.make_room(&state);
        work.plan.state = Some(state);
    }
    work.plan.document.bridges = bridges.into_iter().flat_map(|bridge| bridge.tables()).collect();
    Ok(work.plan)
}

impl Work<'_> {
    /// The path of `mosquitto.db`, if there is one.
    fn database(&mut self) -> Option<String> {
        let global = &self.conf.global;
        let line = global.any(&["persistence", "retained_persistence"]);
        let persists = line.and_then(|line| line.flag()).unwrap_or(false);
        let storage = if persists { "disk" } else { "memory" };
        self.plan.document.top.carry_or_default("storage", storage, line);
        let parts = ["persistence_location", "persistence_file"].map(|key| global.get(key));
        let (verdict, note) = match persists {
            true => (Verdict::ClusterMessage, "it says where the old state is"),
            false => (Verdict::NotNeeded, "persistence is off"),
        };
        parts.iter().flatten().for_each(|line| line.judge(verdict, note));
        let line = line.filter(|_| persists)?;

        let [location, file] = parts.map(|line| line?.text());
        let file = file.unwrap_or("mosquitto.db");
        let written = match location {
            None => file.into(),
            Some(location) if self.version == Some(Version::V1_6) => format!("{location}{file}"),
            Some(location) => format!("{location}/{file}"),
        };
        let path = line.accept(self.paths.resolve(&written))?;
        if Path::new(&path).metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            self.plan.notes.push(format!(
                "NO SESSIONS OR RETAINED MESSAGES were imported, since there is no {path}. \
                 Mosquitto writes it when it stops or gets SIGUSR1; if it is elsewhere, use --map"
            ));
            return None;
        }
        Some(path)
    }
}
