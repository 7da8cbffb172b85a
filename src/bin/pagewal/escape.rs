//! Users' bytes, in forms that a terminal cannot take for commands.

use std::fmt::{self, Display, Write as _};
use std::io::{self, Write};

use serde::Serialize;

/// What is printable stays as it is. The rest, and the backslash, is escaped as in Rust.
pub struct Text<'a>(pub &'a [u8]);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            chunk.valid().chars().try_for_each(|character| match character {
                '"' | '\'' => f.write_char(character),
                '\0'..='\x7f' => (character as u8).escape_ascii().fmt(f),
                _ => character.escape_debug().fmt(f),
            })?;
            chunk.invalid().escape_ascii().fmt(f)?;
        }
        Ok(())
    }
}

pub struct Hex<'a>(pub &'a [u8]);

impl Display for Hex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// Writes one line of JSON in ASCII alone. JSON itself lets some control characters through.
pub fn write_json(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, Ascii))?;
    writeln!(out)
}

struct Ascii;

impl serde_json::ser::Formatter for Ascii {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        text.encode_utf16().try_for_each(|unit| match unit {
            ..0x7f => out.write_all(&[unit as u8]),
            _ => write!(out, "\\u{unit:04x}"),
        })
    }
}
