//! The shapes that the config's types are derived from. Each knows its schema, and says how it is written.

use std::cell::{Cell, RefCell};
use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::ops::Deref;

use schemars::{JsonSchema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Location, Spanned};

use super::Purpose;
use super::problem::{self, Parsed, Problem, refusal};
use crate::text::quoted;

// A derived `Deserialize` takes no arguments, so `parse` leaves its own here.
thread_local! {
    static SOURCE: RefCell<String> = const { RefCell::new(String::new()) };
    static PURPOSE: Cell<Purpose> = const { Cell::new(Purpose::Measure) };
}

pub fn parse<T: DeserializeOwned>(source: &str, purpose: Purpose) -> Parsed<T> {
    let options = || {
        serde_saphyr::options! {
            strict_booleans: true,
            with_snippet: false,
            non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::PassThrough,
        }
    };
    // Broken YAML is reported as such, and not by the stray key that it leads to.
    serde_saphyr::from_str_with_options::<IgnoredAny>(source, options())?;
    SOURCE.set(source.to_owned());
    PURPOSE.set(purpose);
    Ok(serde_saphyr::from_str_with_options(source, options())?)
}

/// Reads an optional key. Serde alone would take `tolerance:` without a value for no tolerance.
pub fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(value: D) -> Result<Option<T>, D::Error> {
    T::deserialize(value).map(Some)
}

/// Reads a key that only measuring looks at.
pub fn if_measuring<'de, D: Deserializer<'de>, T: Deserialize<'de>>(value: D) -> Result<Option<T>, D::Error> {
    match PURPOSE.get() {
        Purpose::Measure => given(value),
        Purpose::JudgeRecords => IgnoredAny::deserialize(value).map(|_| None),
    }
}

/// Gives a type that is read by hand its schema.
macro_rules! schema {
    ($type:ty $(where [$($generics:tt)*])?, |$generator:pat_param| $schema:expr) => {
        impl$(<$($generics)*>)? schemars::JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema($generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                $schema
            }
        }
    };
}
pub(super) use schema;

/// A value, and where it was written.
pub struct At<T> {
    pub value: T,
    pub at: Location,
}

impl<T> At<T> {
    pub fn line(&self) -> usize {
        self.at.line() as usize
    }

    pub fn problem(&self, what: impl Display, fix: impl Display) -> Problem {
        Problem::new(self.at, what, fix)
    }

    /// For a key that only some configs must have.
    pub fn lacks(&self, key: &str) -> Problem {
        problem::missing(self.at, key)
    }

    pub fn lacks_one_of(&self, keys: &[&str]) -> Problem {
        self.problem("a key is missing here", format!("add one of {}", quoted(keys.iter().copied())))
    }
}

impl<T> Deref for At<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for At<T> {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        Spanned::deserialize(value).map(|spanned| Self { value: spanned.value, at: spanned.defined })
    }
}

schema!(At<T> where [T: JsonSchema], |generator| generator.subschema_for::<T>());

/// Returns with a problem if a section has two of these keys.
macro_rules! at_most_one {
    ($section:ident: $($key:ident),+) => {
        let given = [$($section.$key.as_ref().map(|value| (stringify!($key), value.at))),+];
        let mut given = given.into_iter().flatten();
        if let (Some((first, _)), Some((second, at))) = (given.next(), given.next()) {
            let what = format!("`{first}` and `{second}` cannot stand together");
            return Err(super::problem::Problem::new(at, what, "keep one of them"));
        }
    };
}
pub(super) use at_most_one;

/// A struct's keys. Nothing at all, as in `cargo:`, is the same as `{}`.
pub struct Keys<T>(pub Box<T>);
pub type Section<T> = At<Keys<T>>;

impl<T> Deref for Keys<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<'de, T: Deserialize<'de> + JsonSchema> Deserialize<'de> for Keys<T> {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        let no_keys = MapDeserializer::<_, de::value::Error>::new(std::iter::empty::<((), ())>());
        let keys = match Shape::<IgnoredAny, Box<T>>::deserialize(value)? {
            Shape::Map(keys) => Some(keys),
            Shape::Null => Box::deserialize(no_keys).ok(),
            _ => None,
        };
        keys.map(Self).ok_or_else(|| refusal("expected keys and values", how_to_write::<T>()))
    }
}

fn how_to_write<T: JsonSchema>() -> String {
    let schema = T::json_schema(&mut SchemaGenerator::default()).to_value();
    let keys = schema["properties"].as_object().into_iter().flatten().map(|(key, _)| key.as_str());
    let first = keys.clone().next().unwrap_or("key");
    format!("write `{{ {first}: ... }}`; the keys here are {}", quoted(keys))
}

schema!(Keys<T> where [T: JsonSchema], |generator| generator.subschema_for::<T>());

/// A list of at least `LEAST` items, which is 0 or 1.
pub struct List<T, const LEAST: usize = 1>(pub Vec<T>);

impl<'de, T: Deserialize<'de>, const LEAST: usize> Deserialize<'de> for List<T, LEAST> {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        Shape::<Vec<T>>::deserialize(value)?.into_list()
    }
}

schema!(List<T, LEAST> where [T: JsonSchema, const LEAST: usize], |generator| {
    json_schema!({ "type": "array", "items": generator.subschema_for::<T>(), "minItems": LEAST })
});

/// A map whose keys the user chooses, in the file's order.
pub struct Entries<E>(pub Vec<E>);
pub type Named<T> = Entries<(At<Text>, T)>;

/// A key with its value, whose type may depend on the key.
pub trait Entry: Sized {
    fn next<'de, A: MapAccess<'de>>(map: &mut A) -> Result<Option<Self>, A::Error>;
}

impl<T: DeserializeOwned> Entry for (At<Text>, T) {
    fn next<'de, A: MapAccess<'de>>(map: &mut A) -> Result<Option<Self>, A::Error> {
        // Unlike a value, the key `007` is `7`, and baselines hold it so.
        let Some(key) = map.next_key::<At<Shape>>()? else { return Ok(None) };
        Ok(Some((At { value: Text(key.value.into_text()?), at: key.at }, map.next_value()?)))
    }
}

impl<E> Default for Entries<E> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, E: Entry> Deserialize<'de> for Entries<E> {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        value.deserialize_any(Self::default())
    }
}

impl<'de, E: Entry> Visitor<'de> for Entries<E> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("keys and values")
    }

    fn visit_unit<Error>(self) -> Result<Self, Error> {
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = E::next(&mut map)? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

schema!(Named<T> where [T: JsonSchema], |generator| {
    json_schema!({ "type": ["object", "null"], "additionalProperties": generator.subschema_for::<T>() })
});

/// A single value of any type, as text.
pub struct Text(pub String);

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        <Shape>::as_written(value)?.into_text().map(Self)
    }
}

schema!(Text, |_| json_schema!({ "type": ["string", "number", "boolean"] }));

/// Any value, with a list read as `L` and a map as `M`. Serde's untagged enums would lose the places inside.
pub enum Shape<L = IgnoredAny, M = IgnoredAny> {
    Null,
    Text(String),
    /// A number or a boolean.
    Literal(String),
    List(L),
    Map(M),
}

impl<'de, L: Deserialize<'de>, M: Deserialize<'de>> Shape<L, M> {
    /// YAML reads `1.10` and a revision such as `12e4567` as numbers; this puts back what was written.
    pub fn as_written<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        let At { value, at } = At::<Self>::deserialize(value)?;
        let (Self::Literal(_), Some(start), Some(length)) = (&value, at.span().byte_offset(), at.span().byte_len())
        else {
            return Ok(value);
        };
        SOURCE.with_borrow(|source| match source.get(start as usize..(start + length) as usize) {
            Some(written) if written.parse::<f64>().is_ok() => Ok(Self::Literal(written.to_owned())),
            _ => Ok(value),
        })
    }
}

impl<L, M> Shape<L, M> {
    pub fn into_text<E: de::Error>(self) -> Result<String, E> {
        match self {
            Self::Text(text) | Self::Literal(text) => Ok(text),
            Self::Null => Err(refusal("a value is missing here", "give a value, or remove the key")),
            _ => Err(refusal("expected a single value", "write one word or number, not a list or keys")),
        }
    }
}

impl At<Shape> {
    /// For a single value that is not always looked at.
    pub fn text(&self) -> Parsed<At<Text>> {
        match &self.value {
            Shape::Text(text) | Shape::Literal(text) => Ok(At { value: Text(text.clone()), at: self.at }),
            _ => Err(self.problem("expected a single value", "write one word or number")),
        }
    }
}

impl<T, M> Shape<Vec<T>, M> {
    pub fn into_list<E: de::Error, const LEAST: usize>(self) -> Result<List<T, LEAST>, E> {
        match self {
            Self::List(items) if items.len() >= LEAST => Ok(List(items)),
            Self::List(_) => Err(refusal("this list is empty", "give at least one item")),
            _ => Err(refusal("expected a list", "write the items in brackets, as in `[a, b]`")),
        }
    }
}

impl<'de, L: Deserialize<'de>, M: Deserialize<'de>> Deserialize<'de> for Shape<L, M> {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        value.deserialize_any(AnyShape(PhantomData))
    }
}

struct AnyShape<L, M>(PhantomData<(L, M)>);

macro_rules! literals {
    ($($method:ident: $kind:ty),*) => {
        $(fn $method<E>(self, value: $kind) -> Result<Self::Value, E> {
            Ok(Shape::Literal(value.to_string()))
        })*
    };
}

impl<'de, L: Deserialize<'de>, M: Deserialize<'de>> Visitor<'de> for AnyShape<L, M> {
    type Value = Shape<L, M>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a YAML value")
    }

    literals!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Shape::Text(text.into()))
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Shape::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        L::deserialize(SeqAccessDeserializer::new(items)).map(Shape::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
        M::deserialize(MapAccessDeserializer::new(entries)).map(Shape::Map)
    }
}
