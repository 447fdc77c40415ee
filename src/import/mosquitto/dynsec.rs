//! Splits the dynamic-security plugin's file into passwords, client ids and roles.

use super::{MosquittoVersion, Translator};
use crate::access::acl::roles::{AclType, DynsecFile, Roles, RolesError};
use crate::access::credentials::Credential;
use crate::access::password::{Hash, ParseHashError};
use crate::import::line::ConfLine;
use crate::import::listener::{ListenerAccess, LoginMethod};
use std::{fs, io};

/// Why the plugin's file cannot be imported.
#[derive(Debug, thiserror::Error)]
enum DynsecError {
    #[error("the plugin can be loaded only once")]
    LoadedTwice,
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error(transparent)]
    Roles(#[from] RolesError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("a password file cannot hold the user name {0:?}")]
    UserName(String),
    #[error("the client {user:?}: {source}")]
    Hash { user: String, source: ParseHashError },
    #[error("a client can always unsubscribe here; set defaultACLAccess.unsubscribe to true")]
    UnsubscribeDeniedByDefault,
    #[error("a client can always unsubscribe here; remove that rule of the role {role:?}")]
    UnsubscribeDenied { role: String },
    #[error(
        "the role {role:?} has %c or %u, which only Mosquitto 2.1 replaces; \
         pass --mosquitto-version 2.1 if that is meant"
    )]
    Placeholder { role: String },
}

impl Translator<'_> {
    pub(super) fn dynamic_security(&mut self, line: &ConfLine) -> Option<ListenerAccess> {
        let path = self.paths.of(line)?;
        let access =
            line.accept(self.split(&path).map_err(|problem| format!("{path}: {problem}")))?;
        line.carried(format!(
            "its users are now in {}, and its roles in {}; $CONTROL does not change them",
            self.target.sibling_path("passwords"),
            self.target.sibling_path("roles.json"),
        ));
        Some(access)
    }

    fn split(&mut self, path: &str) -> Result<ListenerAccess, DynsecError> {
        let passwords_path = self.target.sibling_path("passwords");
        let roles_path = self.target.sibling_path("roles.json");
        if self.plan.files.iter().any(|(path, _)| *path == roles_path) {
            return Err(DynsecError::LoadedTwice);
        }
        let mut file = DynsecFile::parse(&fs::read(path)?)?;
        Roles::new(&file)?;
        let version = self.version.or(file.is_from_2_1().then_some(MosquittoVersion::V2_1));
        self.check_rules(&file, version)?;
        file.wildcards_cover_dollar = version.map(|version| version != MosquittoVersion::V2_1);

        let mut passwords = String::new();
        let mut credentials = Vec::new();
        for client in file.clients.iter().filter(|client| !client.disabled) {
            let user = &client.username;
            let Some(hash) = client.hash() else { continue };
            let is_forbidden = |c: char| c == ':' || c == '\u{feff}' || c.is_control();
            if user.is_empty()
                || user.trim() != user
                || user.starts_with('#')
                || user.contains(is_forbidden)
            {
                return Err(DynsecError::UserName(user.clone()));
            }
            let hash = Hash::parse(&hash)
                .map_err(|source| DynsecError::Hash { user: user.clone(), source })?;
            passwords.extend([user, ":", &hash.encode(), "\n"]);
            credentials.push(Credential {
                name: user.clone(),
                username: Some(user.clone()),
                client_id: client.clientid.clone(),
                ..Credential::default()
            });
        }
        let login = if credentials.iter().any(|credential| credential.client_id.is_some()) {
            self.plan.credentials = credentials;
            LoginMethod::PasswordsAndIds(passwords_path.clone())
        } else {
            LoginMethod::Passwords(passwords_path.clone())
        };
        let roles = serde_json::to_vec_pretty(&file)?;
        self.plan.files.extend([(passwords_path, passwords.into()), (roles_path.clone(), roles)]);
        Ok(ListenerAccess { anonymous: false, login, acl: Some((roles_path, "dynamic_security")) })
    }

    fn check_rules(
        &mut self,
        file: &DynsecFile,
        version: Option<MosquittoVersion>,
    ) -> Result<(), DynsecError> {
        if !file.defaults.unsubscribe {
            return Err(DynsecError::UnsubscribeDeniedByDefault);
        }
        let is_2_1 = version == Some(MosquittoVersion::V2_1);
        let mut is_ambiguous = false;
        for role in &file.roles {
            let name = &role.rolename;
            for rule in &role.acls {
                let is_unsubscribe = matches!(
                    rule.acltype,
                    AclType::UnsubscribeLiteral | AclType::UnsubscribePattern
                );
                if is_unsubscribe && !rule.allow {
                    return Err(DynsecError::UnsubscribeDenied { role: name.clone() });
                }
                if !is_2_1 && rule.topic.split('/').any(|level| level == "%c" || level == "%u") {
                    return Err(DynsecError::Placeholder { role: name.clone() });
                }
                is_ambiguous |=
                    rule.acltype == AclType::SubscribePattern && rule.topic.starts_with(['#', '+']);
            }
        }
        if is_ambiguous && version.is_none() {
            let note = "a subscribePattern such as `#` does not allow $SYS or $share filters. \
                        In Mosquitto 2.0 it does: for that, pass --mosquitto-version 2.0";
            self.plan.notes.push(note.into());
        }
        Ok(())
    }
}
