//! JSON that is read without losing anything silently.

use std::fmt;

use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::error::{Error, Result};

/// One line of a JSON Lines file.
pub fn line<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| match error.is_eof() {
        true => Error::input("the line is cut short"),
        // "at line 1" would mislead.
        false => Error::input(error.to_string().replace(" at line 1 column", " at column")),
    })
}

/// A file's `version`, read before the rest, which a newer version may have changed.
pub fn format_version(json: &str) -> serde_json::Result<u32> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }
    serde_json::from_str(json).map(|Versioned { version }| version)
}

/// Any value in which no object has a key twice. `Value` itself would keep the last.
pub struct Unique(pub Value);

impl<'de> Deserialize<'de> for Unique {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_any(UniqueKeys).map(Self)
    }
}

struct UniqueKeys;

macro_rules! scalars {
    ($($method:ident: $kind:ty),*) => {
        $(fn $method<E: de::Error>(self, value: $kind) -> std::result::Result<Value, E> {
            Ok(value.into())
        })*
    };
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E: de::Error>(self) -> std::result::Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> std::result::Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).map(|item| item.map(|Unique(value)| value)).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> std::result::Result<Value, A::Error> {
        let mut map = Map::with_capacity(8);
        while let Some((key, Unique(value))) = entries.next_entry::<String, _>()? {
            match map.entry(key) {
                serde_json::map::Entry::Vacant(place) => place.insert(value),
                serde_json::map::Entry::Occupied(taken) => {
                    return Err(de::Error::custom(format!("duplicate field `{}`", taken.key())));
                }
            };
        }
        Ok(Value::Object(map))
    }
}
