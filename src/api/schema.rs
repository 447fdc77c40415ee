//! Schemas for fields whose Rust type has none, or has one that says too little.
#![allow(dead_code, reason = "these types are described, and never built")]

use schemars::{JsonSchema, Schema};
use serde_json::Value;

/// The node that it is from. Only in a cluster.
#[derive(JsonSchema)]
pub struct NodeName(String);

#[derive(JsonSchema)]
#[schemars(extend("enum" = [0, 1, 2]))]
pub struct Qos(u8);

/// 3 is MQTT 3.1, and 4 is 3.1.1.
#[derive(JsonSchema)]
#[schemars(extend("enum" = [3, 4, 5]))]
pub struct ProtocolVersion(u8);

/// Bytes, or a string such as `1MiB`.
#[derive(JsonSchema)]
#[schemars(extend("type" = ["integer", "string"], "minimum" = 1, "minLength" = 1))]
pub struct Size(u64);

/// Which limits a session's queue has.
#[derive(JsonSchema)]
#[schemars(rename_all = "snake_case")]
pub enum Class {
    Device,
    Application,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "snake_case")]
pub enum OverRate {
    Slow,
    Disconnect,
}

/// All that they do not allow is forbidden.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Rules {
    #[schemars(default)]
    publish: Vec<Rule>,
    #[schemars(default)]
    subscribe: Vec<Rule>,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "snake_case")]
enum Rule {
    Filter(String),
    Regex(String),
}

/// Moves a struct's own fields into each variant of the enum that it flattens, so that each variant
/// describes a whole object.
pub fn into_variants(schema: &mut Schema) {
    let Some(Value::Object(properties)) = schema.remove("properties") else { return };
    let Some(Value::Array(required)) = schema.remove("required") else { return };
    let Some(Value::Array(mut variants)) = schema.remove("anyOf") else { return };
    for variant in &mut variants {
        if let Value::Object(own) = &mut variant["properties"] {
            own.extend(properties.clone());
        }
        if let Value::Array(own) = &mut variant["required"] {
            own.extend(required.clone());
        }
    }
    schema.insert("oneOf".into(), variants.into());
}
