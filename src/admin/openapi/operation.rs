//! A builder for the description of one operation.

use crate::admin::error::status_of;
use crate::api::{ErrorCode, ErrorReply, EventName, IdQuery, ListQuery, Page};
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

/// Returns a type's schema, and adds the definitions that it refers to.
pub type SchemaOf = fn(&mut SchemaGenerator) -> Schema;

pub fn schema<T: JsonSchema>() -> SchemaOf {
    SchemaGenerator::subschema_for::<T>
}

pub struct Operation {
    pub method: &'static str,
    pub path: &'static str,
    id: &'static str,
    summary: &'static str,
    description: Option<&'static str>,
    parameters: Vec<Parameters>,
    body: Option<SchemaOf>,
    responses: Vec<(u16, &'static str, Content)>,
}

enum Parameters {
    Path {
        name: &'static str,
        description: &'static str,
    },
    /// The named fields of a struct, or all of them.
    Query(SchemaOf, Option<&'static [&'static str]>),
}

enum Content {
    None,
    Text(&'static str),
    Json(SchemaOf),
    Events(Vec<(EventName, SchemaOf)>),
}

/// Starts to describe a route such as `get /healthz`. Those under `/api/v1` need the token.
pub fn operation(route: &'static str, id: &'static str, summary: &'static str) -> Operation {
    let (method, path) = route.split_once(' ').expect("a route is a method and a path");
    let operation = Operation {
        method,
        path,
        id,
        summary,
        description: None,
        parameters: Vec::new(),
        body: None,
        responses: Vec::new(),
    };
    if operation.needs_token() {
        operation.errors([ErrorCode::BadRequest, ErrorCode::Unauthorized, ErrorCode::Unavailable])
    } else {
        operation
    }
}

impl Operation {
    pub fn description(self, description: &'static str) -> Self {
        Self { description: Some(description), ..self }
    }

    /// Adds the parameter in the path, and `id`, which can replace it.
    pub fn named(mut self, name: &'static str, description: &'static str) -> Self {
        self.parameters.push(Parameters::Path { name, description });
        self.query::<IdQuery>()
    }

    pub fn query<T: JsonSchema>(mut self) -> Self {
        self.parameters.push(Parameters::Query(T::json_schema, None));
        self
    }

    pub fn body<T: JsonSchema>(self) -> Self {
        Self { body: Some(schema::<T>()), ..self }.errors([ErrorCode::TooLarge, ErrorCode::Invalid])
    }

    /// Answers with a page, and takes `limit`, `after` and the named fields of [`ListQuery`].
    pub fn list<T: JsonSchema>(mut self, filters: &'static [&'static str]) -> Self {
        for names in [filters, &["limit", "after"]] {
            self.parameters.push(Parameters::Query(ListQuery::json_schema, Some(names)));
        }
        self.json::<Page<T>>(200, "A page.")
    }

    pub fn json<T: JsonSchema>(self, status: u16, description: &'static str) -> Self {
        self.response(status, description, Content::Json(schema::<T>()))
    }

    pub fn text(self, status: u16, media_type: &'static str, description: &'static str) -> Self {
        self.response(status, description, Content::Text(media_type))
    }

    pub fn no_content(self, description: &'static str) -> Self {
        self.response(204, description, Content::None)
    }

    pub fn events(self, events: impl Into<Vec<(EventName, SchemaOf)>>) -> Self {
        let description = "Server-sent events, each with one line of JSON as its data. `x-events` \
            has the schema for each name.";
        self.response(200, description, Content::Events(events.into()))
    }

    /// Adds errors with their usual descriptions.
    pub fn errors(self, codes: impl IntoIterator<Item = ErrorCode>) -> Self {
        codes.into_iter().fold(self, |operation, code| operation.error(code, describe_error(code)))
    }

    pub fn error(self, code: ErrorCode, description: &'static str) -> Self {
        self.json::<ErrorReply>(status_of(code).as_u16(), description)
    }

    fn response(mut self, status: u16, description: &'static str, content: Content) -> Self {
        self.responses.push((status, description, content));
        self
    }

    fn needs_token(&self) -> bool {
        self.path.starts_with("/api/v1/")
    }

    /// Returns the operation object of the document.
    pub fn describe(&self, tag: &str, schemas: &mut Schemas) -> Value {
        let mut object = json!({"operationId": self.id, "tags": [tag], "summary": self.summary});
        if let Some(description) = self.description {
            object["description"] = description.into();
        }
        if !self.needs_token() {
            object["security"] = json!([]);
        }
        if !self.parameters.is_empty() {
            let all = self.parameters.iter().flat_map(|some| some.describe(&mut schemas.requests));
            object["parameters"] = all.collect();
        }
        if let Some(body) = self.body {
            let content = json!({"application/json": {"schema": body(&mut schemas.requests)}});
            object["requestBody"] = json!({"required": true, "content": content});
        }
        for (status, description, content) in &self.responses {
            let response = &mut object["responses"][status.to_string()];
            response["description"] = (*description).into();
            if let Some(content) = content.describe(&mut schemas.replies) {
                response["content"] = content;
            }
        }
        object
    }
}

impl Parameters {
    fn describe(&self, generator: &mut SchemaGenerator) -> Vec<Value> {
        let (schema, names) = match *self {
            Self::Query(schema, names) => (schema(generator).to_value(), names),
            Self::Path { name, description } => {
                return vec![json!({
                    "name": name,
                    "in": "path",
                    "description": description,
                    "required": true,
                    "schema": {"type": "string", "minLength": 1},
                })];
            }
        };
        let mut parameters = Vec::new();
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            if names.is_some_and(|names| !names.contains(&name.as_str())) {
                continue;
            }
            let mut field = field.as_object().cloned().unwrap_or_default();
            // An optional field is `[type, "null"]`, but a parameter cannot be null.
            if let Some(Value::Array(types)) = field.get("type") {
                field.insert("type".into(), types[0].clone());
            }
            let description = field.remove("description");
            let required =
                schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
            parameters.push(json!({
                "name": name,
                "in": "query",
                "description": description,
                "required": required,
                "schema": field,
            }));
        }
        parameters
    }
}

impl Content {
    fn describe(&self, generator: &mut SchemaGenerator) -> Option<Value> {
        Some(match self {
            Self::None => return None,
            Self::Text(media_type) => json!({*media_type: {"schema": {"type": "string"}}}),
            Self::Json(schema) => json!({"application/json": {"schema": schema(generator)}}),
            Self::Events(events) => {
                let events: Map<_, _> = events
                    .iter()
                    .map(|(name, schema)| (name.to_string(), schema(generator).into()))
                    .collect();
                json!({"text/event-stream": {"schema": {"type": "string"}, "x-events": events}})
            }
        })
    }
}

fn describe_error(code: ErrorCode) -> &'static str {
    match code {
        ErrorCode::BadRequest => "A parameter is bad or unknown, or the body is not JSON.",
        ErrorCode::Unauthorized => "The token is missing or wrong.",
        ErrorCode::NotFound => "There is no such thing.",
        ErrorCode::MethodNotAllowed => "The route does not take this method.",
        ErrorCode::Conflict => "Another credential has this name, or this client id and user name.",
        ErrorCode::TooLarge => "The body has more than 32 MiB.",
        ErrorCode::Invalid => {
            "A field is unknown or missing, or a value cannot be used. Nothing was changed."
        }
        ErrorCode::Internal => "A file could not be read or written.",
        ErrorCode::Unavailable => {
            "A shard, the store or a node does not answer, or too many streams are open. A change \
             may still take effect."
        }
    }
}

/// Collects the schemas. An optional field may be left out of a request, and is null in a reply, so
/// each direction has a generator.
pub struct Schemas {
    requests: SchemaGenerator,
    replies: SchemaGenerator,
}

impl Schemas {
    pub fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        // In a change, a field that is left out does not become null.
        let requests = settings.clone().for_deserialize().with_transform(RecursiveTransform(
            |schema: &mut Schema| {
                if schema.get("default").is_some_and(Value::is_null) {
                    schema.remove("default");
                }
            },
        ));
        // The defaults of replies are for reading those of other releases.
        let replies =
            settings.for_serialize().with_transform(RecursiveTransform(|schema: &mut Schema| {
                schema.remove("default");
            }));
        Self { requests: requests.into_generator(), replies: replies.into_generator() }
    }

    /// Returns all definitions. A type that both directions use has its schema as a request, which
    /// its replies satisfy too.
    pub fn into_definitions(mut self) -> Map<String, Value> {
        let mut definitions = self.replies.take_definitions(true);
        definitions.extend(self.requests.take_definitions(true));
        definitions
    }
}
