//! The HTTP request with which a WebSocket connection begins.

use super::Fault;
use super::origin::{Origins, Page};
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

/// What a listener asks of the request.
pub struct WebSocketRules {
    pub path: String,
    pub origins: Origins,
}

/// A request that has been accepted.
pub struct Accepted {
    pub length: usize,
    pub origin: Option<Box<[u8]>>,
}

/// Writes the answer to `reply`, once all of the request is there.
pub fn answer(
    bytes: &[u8],
    rules: &WebSocketRules,
    reply: &mut Vec<u8>,
) -> Result<Option<Accepted>, Fault> {
    accept(bytes, rules, reply).map_err(|(status, why)| {
        let head =
            format!("HTTP/1.1 {status}\r\nConnection: close\r\nSec-WebSocket-Version: 13\r\n");
        reply.extend(format!("{head}Content-Length: 0\r\n\r\n").bytes());
        Fault(format!("WebSocket: {why}"))
    })
}

fn accept(
    bytes: &[u8],
    rules: &WebSocketRules,
    reply: &mut Vec<u8>,
) -> Result<Option<Accepted>, (&'static str, String)> {
    let bad = |error: tungstenite::Error| ("400 Bad Request", error.to_string());
    let Some((length, request)) =
        Request::try_parse(&bytes[..bytes.len().min(REQUEST_BYTES_MAX)]).map_err(bad)?
    else {
        let too_large = (
            "431 Request Header Fields Too Large",
            format!("the request exceeds {REQUEST_BYTES_MAX} bytes"),
        );
        return if bytes.len() < REQUEST_BYTES_MAX { Ok(None) } else { Err(too_large) };
    };
    if request.uri().path() != rules.path && rules.path != ANY_PATH {
        return Err((
            "404 Not Found",
            format!("the path is {:?}, not {:?}", request.uri().path(), rules.path),
        ));
    }
    let origin = request.headers().get(ORIGIN);
    if let Some(origin) = origin.filter(|one| rules.origins.judge(one.as_bytes()) == Page::Refused)
    {
        let why = match rules.origins {
            Origins::Listed(_) => "is not listed",
            Origins::Any | Origins::Loopback => {
                "is not on loopback, and the listener has no authenticator; list it in `origins`"
            }
        };
        return Err(("403 Forbidden", format!("the origin {origin:?} {why}")));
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
    let chosen = chosen
        .ok_or(("400 Bad Request", "it offers neither subprotocol mqtt nor mqttv3.1".into()))?;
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

/// The length of the server's answer, once all of it is there.
pub fn check_answer(bytes: &[u8], accept: &str) -> Result<Option<usize>, Fault> {
    let why = match Response::try_parse(&bytes[..bytes.len().min(REQUEST_BYTES_MAX)]) {
        Ok(None) if bytes.len() < REQUEST_BYTES_MAX => return Ok(None),
        Ok(None) => format!("the answer exceeds {REQUEST_BYTES_MAX} bytes"),
        Ok(Some((_, answer))) if answer.status() != StatusCode::SWITCHING_PROTOCOLS => {
            format!("the server answered {}; is the path right?", answer.status())
        }
        Ok(Some((length, answer))) => match answer.headers().get(SEC_WEBSOCKET_ACCEPT) {
            Some(key) if key == accept => return Ok(Some(length)),
            _ => "the answer has the wrong Sec-WebSocket-Accept".into(),
        },
        Err(error) => format!("the answer is not HTTP ({error})"),
    };
    Err(Fault(format!("WebSocket: {why}")))
}
