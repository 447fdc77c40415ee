//! Generates the OpenAPI document: its schemas from the types of [`crate::api`], and its paths from
//! the list in `operations`.

mod operation;
mod operations;

use operation::Schemas;
use serde_json::{Map, Value, json};
use std::sync::LazyLock;

/// The document as JSON. It is generated when it is first requested.
pub static DOCUMENT: LazyLock<String> = LazyLock::new(|| format!("{:#}\n", document()));

const DESCRIPTION: &str = "What is not known or not set is null. An unknown parameter or field in a \
    request is an error; answers may gain fields. In a list, what exists from the first page to the \
    last comes exactly once.";

fn document() -> Value {
    let mut schemas = Schemas::new();
    let mut paths = Value::Object(Map::new());
    let mut tags = Vec::new();
    for (tag, operations) in operations::by_tag() {
        tags.push(json!({"name": tag}));
        for operation in operations {
            paths[operation.path][operation.method] = operation.describe(tag, &mut schemas);
        }
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "batonmq admin API",
            "version": "1",
            "description": DESCRIPTION,
            "license": {"name": "MIT or Apache-2.0", "identifier": "MIT OR Apache-2.0"},
        },
        "servers": [{"url": "/"}],
        "security": [{"token": []}],
        "tags": tags,
        "paths": paths,
        "components": {
            "securitySchemes": {
                "token": {
                    "type": "http",
                    "scheme": "bearer",
                    "description": "The file `admin-token` in the data folder.",
                },
            },
            "schemas": schemas.into_definitions(),
        },
    })
}
