//! The HTTP request with which a WebSocket connection begins.

use super::origin::{OriginTrust, Origins};
use tungstenite::handshake::client::{Response, generate_key};
use tungstenite::handshake::derive_accept_key;
use tungstenite::handshake::machine::TryParse;
use tungstenite::handshake::server::{Request, create_response, write_response};
use tungstenite::http::StatusCode;
use tungstenite::http::header::{
    HeaderValue, ORIGIN, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_PROTOCOL,
};

const ANY_PATH: &str = "/*";
const REQUEST_BYTES_MAX: usize = 16 << 10;
const SUBPROTOCOLS: [&str; 2] = ["mqtt", "mqttv3.1"];

/// What a listener requires of the upgrade request.
pub struct WebSocketRules {
    pub path: String,
    pub origins: Origins,
}

/// A request that has been accepted.
pub struct Accepted {
    pub length: usize,
    pub origin: Option<Box<[u8]>>,
}

/// Why the opening handshake failed. The last four are a client's errors.
#[derive(Debug, thiserror::Error)]
pub enum UpgradeError {
    #[error(transparent)]
    BadRequest(Box<tungstenite::Error>),
    #[error("the request exceeds {REQUEST_BYTES_MAX} bytes")]
    RequestTooLarge,
    #[error("the path is {requested:?}, not {expected:?}")]
    Path { requested: String, expected: String },
    #[error("the origin {0:?} is not listed")]
    OriginNotListed(HeaderValue),
    #[error(
        "the origin {0:?} is not on loopback, and the listener has no authenticator; list it in `origins`"
    )]
    OriginNotLoopback(HeaderValue),
    #[error("it offers neither subprotocol mqtt nor mqttv3.1")]
    NoSubprotocol,
    #[error("the answer is not HTTP ({0})")]
    BadResponse(Box<tungstenite::Error>),
    #[error("the answer exceeds {REQUEST_BYTES_MAX} bytes")]
    ResponseTooLarge,
    #[error("the server answered {0}; is the path right?")]
    Status(StatusCode),
    #[error("the answer has the wrong Sec-WebSocket-Accept")]
    WrongAcceptKey,
}

/// Writes the response to `reply`, also for an error. Returns `None` until the request is complete.
pub fn respond(
    bytes: &[u8],
    rules: &WebSocketRules,
    reply: &mut Vec<u8>,
) -> Result<Option<Accepted>, UpgradeError> {
    accept(bytes, rules, reply).inspect_err(|error| {
        let status = match error {
            UpgradeError::RequestTooLarge => "431 Request Header Fields Too Large",
            UpgradeError::Path { .. } => "404 Not Found",
            UpgradeError::OriginNotListed(_) | UpgradeError::OriginNotLoopback(_) => {
                "403 Forbidden"
            }
            _ => "400 Bad Request",
        };
        let head =
            format!("HTTP/1.1 {status}\r\nConnection: close\r\nSec-WebSocket-Version: 13\r\n");
        reply.extend(format!("{head}Content-Length: 0\r\n\r\n").bytes());
    })
}

fn accept(
    bytes: &[u8],
    rules: &WebSocketRules,
    reply: &mut Vec<u8>,
) -> Result<Option<Accepted>, UpgradeError> {
    let bad = |error| UpgradeError::BadRequest(Box::new(error));
    let parsed = Request::try_parse(&bytes[..bytes.len().min(REQUEST_BYTES_MAX)]).map_err(bad)?;
    let (length, request) = match parsed {
        Some(parsed) => parsed,
        None if bytes.len() < REQUEST_BYTES_MAX => return Ok(None),
        None => return Err(UpgradeError::RequestTooLarge),
    };
    let path = request.uri().path();
    if path != rules.path && rules.path != ANY_PATH {
        return Err(UpgradeError::Path { requested: path.into(), expected: rules.path.clone() });
    }
    let origin = request.headers().get(ORIGIN);
    if let Some(origin) = origin
        && rules.origins.classify(origin.as_bytes()) == OriginTrust::Refused
    {
        return Err(match rules.origins {
            Origins::Listed(_) => UpgradeError::OriginNotListed(origin.clone()),
            Origins::Any | Origins::Loopback => UpgradeError::OriginNotLoopback(origin.clone()),
        });
    }
    let mut response = create_response(&request).map_err(bad)?;
    let lists = request
        .headers()
        .get_all(SEC_WEBSOCKET_PROTOCOL)
        .iter()
        .filter_map(|list| list.to_str().ok());
    let mut offered = lists.flat_map(|list| list.split(',')).map(str::trim);
    // [MQTT-6.0.0-3] [MQTT-6.0.0-4]
    let chosen = offered.find_map(|name| SUBPROTOCOLS.into_iter().find(|&known| known == name));
    let chosen = chosen.ok_or(UpgradeError::NoSubprotocol)?;
    response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(chosen));
    write_response(reply, &response).map_err(bad)?;
    Ok(Some(Accepted { length, origin: origin.map(|origin| origin.as_bytes().into()) }))
}

/// Writes a client's request to `out`, and returns the key with which a server accepts it.
pub fn request(host: &str, target: &str, out: &mut Vec<u8>) -> String {
    let key = generate_key();
    let request = format!(
        "GET {target} HTTP/1.1\r\nHost: {host}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
         Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {key}\r\n\
         Sec-WebSocket-Protocol: mqtt\r\n\r\n"
    );
    out.extend(request.bytes());
    derive_accept_key(key.as_bytes())
}

/// Checks the server's response and returns its length, or `None` until it is complete.
pub fn check_response(bytes: &[u8], accept: &str) -> Result<Option<usize>, UpgradeError> {
    match Response::try_parse(&bytes[..bytes.len().min(REQUEST_BYTES_MAX)]) {
        Ok(None) if bytes.len() < REQUEST_BYTES_MAX => Ok(None),
        Ok(None) => Err(UpgradeError::ResponseTooLarge),
        Ok(Some((_, response))) if response.status() != StatusCode::SWITCHING_PROTOCOLS => {
            Err(UpgradeError::Status(response.status()))
        }
        Ok(Some((length, response))) => match response.headers().get(SEC_WEBSOCKET_ACCEPT) {
            Some(key) if key == accept => Ok(Some(length)),
            _ => Err(UpgradeError::WrongAcceptKey),
        },
        Err(error) => Err(UpgradeError::BadResponse(Box::new(error))),
    }
}
