use super::api::{Authenticator, Denial, Grant, Login, Verdict};
use serde::Deserialize;

/// Admits a client as the user that its verified certificate names.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CertificateName {
    /// So that one device's certificate cannot take over another's client id.
    #[serde(default)]
    client_id_must_match: bool,
}

impl Authenticator for CertificateName {
    fn authenticate(&self, login: &Login<'_>) -> Verdict {
        match login.certificate.and_then(|certificate| certificate.common_name.as_deref()) {
            None | Some("") => Verdict::Abstain,
            Some(name) if self.client_id_must_match && name != login.client_id => {
                Verdict::Deny(Denial::ClientIdNotValid)
            }
            Some(name) => Verdict::Allow(Grant::for_user(name)),
        }
    }

    fn may_block(&self) -> bool {
        false
    }
}
