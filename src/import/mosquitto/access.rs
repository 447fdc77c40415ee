//! A listener's access settings: password and ACL files, the equivalent plugins, and certificates.

use super::conf::Conf;
use super::options::is_listed;
use super::{MosquittoVersion, Translator};
use crate::access::acl::Dialect;
use crate::import::line::{self, ConfLine, LineStatus, Section};
use crate::import::listener::{self, ListenerAccess, LoginMethod};
use std::path::Path;
use std::ptr;

/// Every line that configures a login method or rules, with what it configures. Each file is read once.
pub struct AccessSources<'a>(Vec<(&'a ConfLine, ListenerAccess)>);

impl<'a> Translator<'a> {
    pub(super) fn sources(&mut self) -> AccessSources<'a> {
        let conf = self.conf;
        let mut sources = Vec::new();
        for section in conf.listeners.iter().chain([&conf.global]) {
            let is_live = |line: &&ConfLine| line.status().is_none();
            let passwords = section.all("password_file").filter(is_live);
            sources.extend(passwords.map(|line| (line, self.passwords(line))));
            let rules = section.get("acl_file").filter(is_live);
            sources.extend(rules.map(|line| (line, self.rules(line))));
        }
        for plugin in &conf.plugins {
            let Some(line) = plugin.0.first() else { continue };
            sources.push((line, self.plugin(line, plugin).unwrap_or_default()));
            plugin.classify_remaining(LineStatus::NotNeeded, "it belongs to its plugin");
        }
        if let Some(line) = conf.global.enabled("check_retain_source") {
            line.not_needed("there are no rules to check");
            if sources.iter().any(|(_, access)| access.acl.is_some()) {
                line.refuse("a retained message stays when its publisher loses the right to it");
            }
        }
        if let Some(line) = conf.global.get("allow_anonymous") {
            line.not_needed("no listener is left");
        }
        AccessSources(sources)
    }

    fn passwords(&self, line: &ConfLine) -> ListenerAccess {
        ListenerAccess {
            login: listener::password_file(line, self.paths),
            ..ListenerAccess::default()
        }
    }

    fn rules(&self, line: &ConfLine) -> ListenerAccess {
        let acl = listener::acl_file(line, self.paths, Dialect::Mosquitto);
        let may_be_2_1 = self.version.is_none_or(|version| version == MosquittoVersion::V2_1);
        let file = acl.as_ref().filter(|_| may_be_2_1).map(|(path, _)| line::read(Path::new(path)));
        let rules = file.and_then(|file| line.accept(file)).unwrap_or_default();
        if let Some(pattern) = rules.iter().find(|rule| has_name_within_level(rule)) {
            line.refuse(format!(
                "{} has %c or %u within a level, which Mosquitto 2.1 does not replace and batonmq \
                 does; remove it, or pass the --mosquitto-version of an older one",
                pattern.location
            ));
        }
        ListenerAccess { acl, ..ListenerAccess::default() }
    }

    fn plugin(&mut self, line: &ConfLine, options: &Section) -> Option<ListenerAccess> {
        let option = |name: &str| {
            let found = options.any(&[&format!("plugin_opt_{name}"), &format!("auth_opt_{name}")]);
            line.carried("batonmq has the same built in");
            line.accept(found.ok_or_else(|| format!("it has no plugin_opt_{name}")))
        };
        let name = Path::new(&line.value).file_stem().and_then(|name| name.to_str());
        // With `plugin_load`, a path that has no folder follows the plugin's name.
        match name.and_then(|name| name.rsplit(' ').next()).unwrap_or_default() {
            "mosquitto_password_file" => return Some(self.passwords(option("password_file")?)),
            "mosquitto_acl_file" => return Some(self.rules(option("acl_file")?)),
            "mosquitto_dynamic_security" => {
                let access = self.dynamic_security(option("config_file")?);
                return access.or_else(|| Some(unknown_login()));
            }
            "mosquitto_sparkplug_aware" => {
                line.unsupported("birth messages are not published again under $sparkplug");
                return None;
            }
            "mosquitto_persist_sqlite" => {
                line.refuse("its SQLite file cannot be read, so sessions would be lost");
                return None;
            }
            "go-auth" => line.refuse(
                "Mosquitto's plugins cannot run here. This one, which Home Assistant uses, checks \
                 logins: put a password_file in its place, or see docs/reference/jwt-and-http.md",
            ),
            _ => line.refuse(
                "Mosquitto's plugins cannot run here, and this one may restrict access; put a \
                 password_file or an acl_file in its place, or see docs/reference/jwt-and-http.md",
            ),
        }
        Some(unknown_login())
    }

    /// Returns a listener's access settings, or `None` if it admits nobody.
    pub(super) fn access(
        &mut self,
        section: &Section,
        sources: &AccessSources,
        local_only: bool,
    ) -> Option<ListenerAccess> {
        let mut access = sources.of(section, self.conf);
        let setting = section.any(&["listener_allow_anonymous", "allow_anonymous"]);
        let lines = setting.into_iter().chain(self.conf.global.get("allow_anonymous"));
        let flags: Vec<_> = lines.filter_map(|line| Some((line, line.flag()?))).collect();
        for (line, allowed) in &flags {
            line.carried(format!("listener.allow_anonymous = {allowed}"));
        }
        let has_login = access.login != LoginMethod::None;
        access.anonymous = match (flags.first(), self.version) {
            (Some(&(_, allowed)), _) => allowed,
            (None, Some(MosquittoVersion::V1_6)) => !has_login,
            (None, None) if local_only && has_login => {
                let note = "anonymous clients are refused. Mosquitto 2 admits them while it has no \
                            `listener` line: for that, pass --mosquitto-version";
                self.plan.notes.push(note.into());
                false
            }
            (None, _) => local_only,
        };

        if let Some(identity) = section.enabled("use_identity_as_username") {
            identity.carried("a certificate link, in place of any password file");
            if section.enabled("require_certificate").is_none() {
                identity.refuse("without `require_certificate true` Mosquitto admits nobody");
            }
            let as_id = section.enabled("use_username_as_clientid");
            if let Some(line) = as_id {
                line.carried("a client id other than the common name is refused, not replaced");
            }
            access.login = LoginMethod::Certificate { client_id_must_match: as_id.is_some() };
            access.anonymous = false;
        }
        (!access.admits_nobody()).then_some(access)
    }
}

impl AccessSources<'_> {
    fn of(&self, listener: &Section, conf: &Conf) -> ListenerAccess {
        let mut access = ListenerAccess::default();
        let lines = conf.global.0.iter().chain(&listener.0).map(|line| &**line);
        let direct = "password_file acl_file plugin auth_plugin global_plugin";
        for line in lines {
            let source = match &*line.key {
                "plugin_use" => {
                    let loads = |other: &ConfLine| {
                        other.key == "plugin_load" && other.word() == line.word()
                    };
                    line.carried("the listener has what that plugin gave");
                    let found = self.0.iter().find(|(other, _)| loads(other));
                    line.accept(found.ok_or("no `plugin_load` line has that name"))
                }
                key if is_listed(direct, key) => {
                    self.0.iter().find(|(other, _)| ptr::eq(*other, line))
                }
                _ => None,
            };
            let Some((_, ListenerAccess { login, acl, .. })) = source else { continue };
            let logins = *login != LoginMethod::None && access.login != LoginMethod::None;
            if logins || (acl.is_some() && access.acl.is_some()) {
                line.refuse("a listener can have one source of passwords and one of rules");
            }
            if *login != LoginMethod::None {
                access.login = login.clone();
            }
            access.acl = acl.clone().or(access.acl);
        }
        access
    }
}

/// Returns a placeholder for a login method whose line is refused, so that its listener is not
/// reported as closed.
fn unknown_login() -> ListenerAccess {
    ListenerAccess { login: LoginMethod::Passwords(String::new()), ..ListenerAccess::default() }
}

fn has_name_within_level(rule: &ConfLine) -> bool {
    let (access, filter) = rule.value.split_once([' ', '\t']).unwrap_or(("", &rule.value));
    let is_within = |level: &str| level.len() > 2 && (level.contains("%c") || level.contains("%u"));
    rule.key == "pattern" && access != "deny" && filter.trim().split('/').any(is_within)
}
