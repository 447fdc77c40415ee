//! Splits the dynamic-security plugin's file into passwords, client ids and roles.

use super::{Version, Work};
use crate::access::acl::roles::{AclType, DynsecFile, Roles};
use crate::access::credentials::Credential;
use crate::access::password::Hash;
use crate::import::line::Line;
use crate::import::listener::{Access, Login};
use std::fs;

impl Work<'_> {
    pub(super) fn dynamic_security(&mut self, line: &Line) -> Option<Access> {
        let path = self.paths.of(line)?;
        let access =
            line.accept(self.split(&path).map_err(|problem| format!("{path}: {problem}")))?;
        line.carried(format!(
            "its users are now in {}, and its roles in {}; $CONTROL does not change them",
            self.target.beside("passwords"),
            self.target.beside("roles.json"),
        ));
        Some(access)
    }

    fn split(&mut self, path: &str) -> Result<Access, String> {
        let [passwords_path, roles_path] =
            ["passwords", "roles.json"].map(|e| self.target.beside(e));
        if self.plan.files.iter().any(|(path, _)| *path == roles_path) {
            return Err("the plugin can be loaded only once".into());
        }
        let mut file = DynsecFile::parse(&fs::read(path).map_err(|error| error.to_string())?)
            .map_err(|error| error.to_string())?;
        Roles::new(&file).map_err(|error| error.to_string())?;
        let version = self.version.or(file.is_from_2_1().then_some(Version::V2_1));
        self.check_rules(&file, version)?;
        file.wildcards_cover_dollar = version.map(|version| version != Version::V2_1);

        let (mut passwords, mut credentials) = (String::new(), Vec::new());
        for client in file.clients.iter().filter(|client| !client.disabled) {
            let (user, Some(hash)) = (&client.username, client.hash()) else { continue };
            let is_odd = |c: char| c == ':' || c == '\u{feff}' || c.is_control();
            if user.is_empty()
                || user.trim() != user
                || user.starts_with('#')
                || user.contains(is_odd)
            {
                return Err(format!("a password file cannot hold the user name {user:?}"));
            }
            let hash = Hash::parse(&hash).map_err(|why| format!("the client {user:?}: {why}"))?;
            passwords.extend([user, ":", &hash.encode(), "\n"]);
            let (name, username, client_id) =
                (user.clone(), Some(user.clone()), client.clientid.clone());
            credentials.push(Credential { name, username, client_id, ..Credential::default() });
        }
        let login = if credentials.iter().any(|credential| credential.client_id.is_some()) {
            self.plan.credentials = credentials;
            Login::PasswordsAndIds(passwords_path.clone())
        } else {
            Login::Passwords(passwords_path.clone())
        };
        let roles = serde_json::to_vec_pretty(&file).map_err(|error| error.to_string())?;
        self.plan.files.extend([(passwords_path, passwords.into()), (roles_path.clone(), roles)]);
        Ok(Access { anonymous: false, login, acl: Some((roles_path, "dynamic_security")) })
    }

    fn check_rules(&mut self, file: &DynsecFile, version: Option<Version>) -> Result<(), String> {
        let unsubscribing = "a client can always unsubscribe here";
        if !file.defaults.unsubscribe {
            return Err(format!("{unsubscribing}; set defaultACLAccess.unsubscribe to true"));
        }
        let is_2_1 = version == Some(Version::V2_1);
        let mut in_doubt = false;
        for role in &file.roles {
            let name = &role.rolename;
            for rule in &role.acls {
                let is_unsubscribe = matches!(
                    rule.acltype,
                    AclType::UnsubscribeLiteral | AclType::UnsubscribePattern
                );
                if is_unsubscribe && !rule.allow {
                    return Err(format!("{unsubscribing}; remove that rule of the role {name:?}"));
                }
                if !is_2_1 && rule.topic.split('/').any(|level| level == "%c" || level == "%u") {
                    return Err(format!(
                        "the role {name:?} has %c or %u, which only Mosquitto 2.1 replaces; \
                         pass --mosquitto-version 2.1 if that is meant"
                    ));
                }
                in_doubt |=
                    rule.acltype == AclType::SubscribePattern && rule.topic.starts_with(['#', '+']);
            }
        }
        if in_doubt && version.is_none() {
            let note = "a subscribePattern such as `#` does not allow $SYS or $share filters. \
                        In Mosquitto 2.0 it does: for that, pass --mosquitto-version 2.0";
            self.plan.notes.push(note.into());
        }
        Ok(())
    }
}
