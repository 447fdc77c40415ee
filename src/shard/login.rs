//! A shard's side of a login: the verdict, AUTH exchanges before CONNACK, and re-authentication.

use super::connection::Stage;
use super::input::{Client, Handled};
use super::{ConnectionKey, Effect, PendingConnect, Shard};
use crate::access::{Admission, Attempt, Outcome};
use crate::codec::{Auth, Connect, DecodeError, Frame, Packet, ReasonCode, Version};
use crate::model::{EndReason, SyncPoint};
use std::mem;

/// What a connection that came in by an exchange needs in order to authenticate again.
pub struct Renewal {
    method: Box<str>,
    username: Option<Box<str>>,
    password: Option<Box<[u8]>>,
    state: RenewalState,
    /// The shard's count when the last exchange began.
    rules_changes: u32,
}

enum RenewalState {
    Idle,
    Deciding,
    Challenged(Box<Attempt>),
}

impl Renewal {
    pub fn of(connect: &Connect) -> Option<Self> {
        let (username, password) =
            (connect.username.map(Box::from), connect.password.map(Box::from));
        Some(Self {
            method: connect.auth_method?.into(),
            username,
            password,
            state: RenewalState::Idle,
            rules_changes: 0,
        })
    }
}

impl Shard {
    /// Says that the verdict on a login will take a while, and how long it may.
    pub fn expect_login(&mut self, key: ConnectionKey, timeout_ms: u64) {
        let Some(slot) = self.connections.slot(key) else { return };
        match self.connections[slot].stage {
            Stage::Login(_) => self.set_lobby_deadline(slot, timeout_ms),
            Stage::Open { .. } => self.set_renewal_deadline(slot, Some(timeout_ms)),
            _ => {}
        }
    }

    pub fn handle_login(&mut self, key: ConnectionKey, outcome: Outcome) {
        let Some(slot) = self.connections.slot(key) else { return };
        match (&self.connections[slot].stage, outcome) {
            (&Stage::Open { session }, outcome) => {
                self.handle_renewal(Client { slot, session }, outcome)
            }
            (Stage::Login(_), Outcome::Refuse(reason)) => self.end_connection(slot, reason),
            (Stage::Login(candidate), Outcome::Admit(admission)) => {
                match self.check_connack_size(self.connections[slot].encoder, candidate, &admission)
                {
                    Ok(()) => self.forward(key, *admission),
                    Err(reason) => self.end_connection(slot, reason),
                }
            }
            (Stage::Login(_), Outcome::Challenge(data, attempt)) => {
                self.set_lobby_deadline(slot, self.settings.mqtt.connect_timeout.ms());
                let method = attempt.method.as_deref().unwrap_or("");
                let code = ReasonCode::CONTINUE_AUTHENTICATION;
                if let Err(reason) = self.send_auth(slot, code, method, &data) {
                    return self.end_connection(slot, reason);
                }
                let Some(candidate) = self.take_candidate(slot) else { return };
                self.connections[slot].stage = Stage::Challenged(candidate, attempt);
                self.effects.push_back(Effect::Read(key));
                self.read_answer(slot, &[]);
            }
            _ => {}
        }
    }

    /// For a connection that was admitted under rules which have changed since.
    pub(super) fn log_in_again(&mut self, slot: u32, mut candidate: Box<PendingConnect>) {
        let attempt = candidate.attempt(&candidate.connect().0);
        candidate.rules_changes = self.rules_changes;
        self.connections[slot].stage = Stage::Login(candidate);
        match attempt.method {
            // The client would not expect its exchange to start over.
            Some(_) => self.end_connection(slot, EndReason::RulesChanged),
            None => self.ask_login(slot, attempt),
        }
    }

    fn take_candidate(&mut self, slot: u32) -> Option<Box<PendingConnect>> {
        match mem::replace(&mut self.connections[slot].stage, Stage::Lobby) {
            Stage::Login(candidate) => Some(candidate),
            _ => None,
        }
    }

    /// Sends an admitted connection on to its client id's shard.
    fn forward(&mut self, key: ConnectionKey, admission: Admission) {
        let Some(mut candidate) = self.take_candidate(key.slot) else { return };
        candidate.admission = admission;
        let owner = self.shared.owner(&candidate.client_id);
        if owner == self.id {
            self.connections[key.slot].stage = Stage::Claim(candidate);
            return self.effects.push_back(Effect::Claim(key));
        }
        self.leave_lobby(key.slot);
        self.remove_connection(key.slot);
        self.effects.push_back(Effect::Move(key, owner, candidate));
    }

    /// Input from a client that has been challenged and has had no CONNACK. [MQTT-3.1.2-30]
    pub(super) fn read_answer(&mut self, slot: u32, bytes: &[u8]) {
        let Stage::Challenged(candidate, attempt) = &mut self.connections[slot].stage else {
            return;
        };
        candidate.input.extend_from_slice(bytes);
        let (limit, held) = (self.settings.limits.connect_bytes.0 as u32, candidate.input.len());
        match take_answer(candidate, attempt, limit) {
            Ok(_) if !self.hold_in_lobby(slot, held) => {}
            Ok(false) => {}
            Ok(true) => {
                let stage = mem::replace(&mut self.connections[slot].stage, Stage::Lobby);
                let Stage::Challenged(candidate, attempt) = stage else { return };
                self.connections[slot].stage = Stage::Login(candidate);
                self.ask_login(slot, attempt);
            }
            Err(reason) => self.end_connection(slot, reason),
        }
    }

    pub(super) fn ask_login(&mut self, slot: u32, attempt: Box<Attempt>) {
        let listener = self.connections[slot].peer.listener;
        self.effects.push_back(Effect::Login(self.connections.key(slot), listener, attempt));
    }

    fn send_auth(
        &mut self,
        slot: u32,
        code: ReasonCode,
        method: &str,
        data: &[u8],
    ) -> Result<(), EndReason> {
        let encoder = self.connections[slot].encoder;
        if !encoder.accepts_auth(method, data) {
            return Err(EndReason::AnswerTooLarge("AUTH"));
        }
        encoder.auth(self.outbox_of(slot).ack(SyncPoint::default(), false), code, method, data);
        Ok(())
    }

    /// AUTH on an open connection. Other packets go on flowing meanwhile.
    pub(super) fn handle_auth(&mut self, client: Client, auth: Auth) -> Handled {
        let connection = &mut self.connections[client.slot];
        let peer = connection.peer;
        let renewal = connection.extra.as_mut().and_then(|extra| extra.renewal.as_mut());
        // [MQTT-4.12.0-7] [MQTT-4.12.1-1]
        let Some(renewal) = renewal.filter(|renewal| Some(&*renewal.method) == auth.method) else {
            return Err(
                DecodeError::Protocol("AUTH does not have the method of its CONNECT").into()
            );
        };
        let mut attempt =
            match (auth.code, mem::replace(&mut renewal.state, RenewalState::Deciding)) {
                (ReasonCode::CONTINUE_AUTHENTICATION, RenewalState::Challenged(attempt)) => attempt,
                (ReasonCode::REAUTHENTICATE, RenewalState::Idle) => {
                    let client_id = self.sessions[client.session].client_id.clone();
                    let mut attempt =
                        Attempt::new(client_id, Version::V5, peer.socket_address(), peer.is_local);
                    (attempt.username, attempt.password) =
                        (renewal.username.clone(), renewal.password.clone());
                    attempt.method = Some(renewal.method.clone());
                    renewal.rules_changes = self.rules_changes;
                    Box::new(attempt)
                }
                _ => return Err(DecodeError::Protocol("AUTH is out of turn").into()),
            };
        attempt.data = auth.data.into();
        self.ask_login(client.slot, attempt);
        Ok(None)
    }

    fn handle_renewal(&mut self, client: Client, outcome: Outcome) {
        let owner =
            self.sessions[client.session].rights.as_ref().and_then(|rights| rights.owner.as_ref());
        let connection = &mut self.connections[client.slot];
        let Some(extra) = &mut connection.extra else { return };
        let Some(renewal) = &mut extra.renewal else { return };
        let method = renewal.method.clone();
        let (code, data, timeout_ms) = match outcome {
            Outcome::Challenge(data, attempt) => {
                renewal.state = RenewalState::Challenged(attempt);
                (
                    ReasonCode::CONTINUE_AUTHENTICATION,
                    data,
                    Some(self.settings.mqtt.connect_timeout.ms()),
                )
            }
            Outcome::Admit(_) if renewal.rules_changes != self.rules_changes => {
                return self.end_connection(client.slot, EndReason::RulesChanged);
            }
            Outcome::Admit(mut admission) if admission.user.as_ref() == owner => {
                renewal.state = RenewalState::Idle;
                extra.expires_at_ms =
                    admission.expires_at_ms.map(|wall_ms| self.now.monotonic(wall_ms));
                self.grant(client.slot, client.session, &mut admission);
                self.review_will(client.session);
                self.apply_rights(client.session);
                self.set_expiry(client.session, self.sessions[client.session].expiry_s);
                (ReasonCode::SUCCESS, admission.auth_data, None)
            }
            // [MQTT-4.12.1-2]
            _ => {
                return self.end_connection(
                    client.slot,
                    EndReason::NotAuthorized("its re-authentication failed"),
                );
            }
        };
        match self.send_auth(client.slot, code, &method, &data) {
            Ok(()) => self.set_renewal_deadline(client.slot, timeout_ms),
            Err(reason) => self.end_connection(client.slot, reason),
        }
    }

    fn set_renewal_deadline(&mut self, slot: u32, timeout_ms: Option<u64>) {
        let extra = self.connections[slot].extra.get_or_insert_default();
        extra.renewal_due_ms = timeout_ms.map(|ms| self.now.ms + ms);
        self.rearm_connection(slot);
    }
}

/// Moves the data of the AUTH behind CONNECT into `attempt`. False until all of it has come.
fn take_answer(
    candidate: &mut PendingConnect,
    attempt: &mut Attempt,
    limit: u32,
) -> Result<bool, EndReason> {
    let start = candidate.connect().1;
    let Some(frame) = Frame::split(&candidate.input[start..], limit)? else { return Ok(false) };
    attempt.data = match Packet::decode(frame, Version::V5)? {
        // [MQTT-4.12.0-3] [MQTT-4.12.0-5]
        Packet::Auth(Auth { code: ReasonCode::CONTINUE_AUTHENTICATION, method, data })
            if method == attempt.method.as_deref() =>
        {
            data.into()
        }
        Packet::Disconnect(_) => return Err(EndReason::Normal),
        _ => {
            return Err(DecodeError::Protocol(
                "a challenge is not answered with AUTH and its method",
            )
            .into());
        }
    };
    let end = start + frame.size;
    candidate.input.drain(start..end);
    Ok(true)
}
