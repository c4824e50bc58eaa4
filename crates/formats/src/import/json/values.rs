//! Numbers and text as the files spell them, which changes with the version and the field.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;

/// From `7`, `7.0`, `"7"`, `"0x7"` or `{"handle": 7}`. `null` is 0, and a negative number keeps its bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Number(pub u64);

impl Number {
    /// For a field that has 32 bits upstream too.
    pub fn small(self) -> u32 {
        self.0.try_into().unwrap_or(u32::MAX)
    }
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(Number(0)).map(Self)
    }
}

impl<'de> Visitor<'de> for Number {
    type Value = u64;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a whole number with all its digits")
    }

    fn visit_u64<E>(self, value: u64) -> Result<u64, E> {
        Ok(value)
    }

    fn visit_i64<E>(self, value: i64) -> Result<u64, E> {
        Ok(value.cast_unsigned())
    }

    fn visit_unit<E>(self) -> Result<u64, E> {
        Ok(0)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<u64, E> {
        let exact =
            value.fract() == 0.0 && (0.0..(1u64 << f64::MANTISSA_DIGITS) as f64).contains(&value);
        match exact {
            true => Ok(value as u64),
            false => Err(E::invalid_value(de::Unexpected::Float(value), &self)),
        }
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<u64, E> {
        let value = match text.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => (text.parse()).or_else(|_| text.parse().map(i64::cast_unsigned)),
        };
        value.map_err(|_| E::invalid_value(de::Unexpected::Str(text), &self))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<u64, A::Error> {
        let mut handle = None;
        while let Some(key) = map.next_key::<String>()? {
            match &*key {
                "handle" | "value" => handle = Some(map.next_value::<Number>()?.0),
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        handle.ok_or_else(|| de::Error::missing_field("handle"))
    }
}

/// A string, or any other value as JSON spells it. `null` is empty.
#[derive(Clone, Debug, Default)]
pub struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        Ok(Self(match Value::deserialize(source)? {
            Value::String(text) => text,
            Value::Null => String::new(),
            other => other.to_string(),
        }))
    }
}
