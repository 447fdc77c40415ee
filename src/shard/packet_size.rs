//! Answers that have to fit a client's Maximum Packet Size. [MQTT-3.1.2-24]

use super::{PendingConnect, Shard};
use crate::access::Admission;
use crate::codec::{ConnAck, Encoder};
use crate::model::EndReason;

/// CONNACK without an assigned client id or authentication is at most this long, less its header.
const PLAIN_CONNACK_BYTES: usize = 11;

impl Shard {
    /// It comes before the takeover, since a refused CONNECT changes nothing.
    pub(super) fn check_connack_size(
        &self,
        encoder: Encoder,
        candidate: &PendingConnect,
        admission: &Admission,
    ) -> Result<(), EndReason> {
        // What CONNACK repeats is no longer in it than in CONNECT, which spares most the decoding.
        let repeated_bytes = candidate.input.len() + candidate.client_id.as_str().len();
        if encoder.accepts_body(PLAIN_CONNACK_BYTES + repeated_bytes + admission.auth_data.len()) {
            return Ok(());
        }
        let (connect, _) = candidate.connect();
        let keep_alive_s = self.allowed_keep_alive_s(&connect, candidate.peer);
        let expiry_s = self.allowed_expiry_s(connect.session_expiry_s);
        let connack = ConnAck {
            assigned_client_id: connect.client_id.is_empty().then(|| candidate.client_id.as_str()),
            server_keep_alive_s: Some(keep_alive_s).filter(|&s| s != connect.keep_alive_s),
            session_expiry_s: Some(expiry_s).filter(|&s| s != connect.session_expiry_s),
            auth: connect.auth_method.map(|method| (method, &admission.auth_data[..])),
            ..ConnAck::default()
        };
        encoder.accepts_connack(&connack).then_some(()).ok_or(EndReason::AnswerTooLarge("CONNACK"))
    }
}
