//! Error messages for JSON files that hold passwords.

/// Returns the error's message on one line, without the value that serde quotes when it refuses
/// one, since that may be a password. The name of an unknown field stays.
pub fn json_error(error: &serde_json::Error) -> String {
    let text = error.to_string();
    match text.rsplit_once(", expected ") {
        Some((found, wanted)) if !found.starts_with("unknown field") => {
            format!("expected {wanted}")
        }
        _ => text.replace(char::is_control, " "),
    }
}

#[cfg(test)]
mod tests {
    use crate::access::ClientLimits;

    fn message(json: &str) -> String {
        super::json_error(&serde_json::from_str::<ClientLimits>(json).unwrap_err())
    }

    #[test]
    fn a_refused_value_is_not_quoted() {
        for json in [
            r#""secret""#,
            r#"{"inflight": "secret"}"#,
            r#"{"inflight": "a, expected secret"}"#,
            r#"{"over_rate": "secret"}"#,
        ] {
            let message = message(json);
            assert!(message.starts_with("expected ") && message.contains("line 1"), "{message}");
            assert!(!message.contains("secret"), "{message}");
        }
    }

    #[test]
    fn an_unknown_field_is_named_on_one_line() {
        assert!(message(r#"{"in\nflight": 1}"#).starts_with("unknown field `in flight`"));
    }
}
