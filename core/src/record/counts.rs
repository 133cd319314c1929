//! Reading a record's fields as data frames write them.

use serde::de::{Deserialize, Deserializer, Error, Unexpected};

/// A count, also where a data frame has made `3.0` of it.
pub fn whole<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    count(f64::deserialize(deserializer)?)
}

pub fn optional_whole<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<usize>, D::Error> {
    Option::<f64>::deserialize(deserializer)?.map(count).transpose()
}

/// `None` unless the number can count something.
pub fn as_count(number: f64) -> Option<usize> {
    let is_count = number.fract() == 0.0 && (0.0..=1e15).contains(&number);
    is_count.then_some(number as usize)
}

fn count<E: Error>(number: f64) -> Result<usize, E> {
    as_count(number).ok_or_else(|| E::invalid_value(Unexpected::Float(number), &"a whole number"))
}

/// Null stands for the default.
pub fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
