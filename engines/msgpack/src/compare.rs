//! Compares two values as serde sees them, with no bound but `Serialize`.
//!
//! Each is reduced to a 64-bit digest of its values, types and names. That takes no memory, where a
//! tree of values would take dozens of bytes for each byte of a `Vec<u8>`. The order of a sequence
//! or a map is left out, because a hash table's differs from one copy to the next.

use std::any::type_name;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};

use serde::de::value::Error;
use serde::ser::{self, Serialize, Serializer};

type Name = &'static str;
type Digested = Result<u64, Error>;

/// Tells where `after` differs from `before`, if it does. It quotes no data.
pub fn difference<T: Serialize>(before: &T, after: &T) -> Result<Option<String>, Error> {
    if before.serialize(&mut Digest(None))? == after.serialize(&mut Digest(None))? {
        return Ok(None);
    }
    let (before, after) = (Trail::of(before)?, Trail::of(after)?);
    Ok(Some(explain(&before, &after).unwrap_or_else(|| "it would come back changed".into())))
}

fn explain(before: &Trail, after: &Trail) -> Option<String> {
    let (lost, gained) = (before.without(after), after.without(before));
    let path = &lost.first()?.path;
    let Some(&outermost) = kinds_at(path, &after.parts).last() else {
        return Some(format!("`{path}` would be lost"));
    };
    let (old, new) = (kinds_at(path, &lost), kinds_at(path, &gained));
    if let Some(was) = old.iter().rfind(|kind| !new.contains(kind)) {
        let is = new.iter().rfind(|kind| !old.contains(kind)).unwrap_or(&outermost);
        return Some(format!("`{path}` is `{was}`, and would come back as `{is}`"));
    }
    Some(match gained.first().filter(|part| kinds_at(&part.path, &before.parts).is_empty()) {
        Some(part) => format!("`{}` would appear", part.path),
        None => format!("`{path}` would come back with another value"),
    })
}

fn kinds_at(path: &str, parts: &[Part]) -> Vec<Name> {
    parts.iter().filter(|part| part.path == path).map(|part| part.kind).collect()
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Part {
    path: String,
    kind: Name,
    digest: u64,
}

/// The distinct parts of a value, each after those that it holds. Only a refusal needs them.
#[derive(Default)]
struct Trail {
    path: Vec<Name>,
    parts: Vec<Part>,
    counts: HashMap<Part, usize>,
}

impl Trail {
    fn of(value: &impl Serialize) -> Result<Trail, Error> {
        let mut trail = Trail::default();
        value.serialize(&mut Digest(Some(&mut trail)))?;
        Ok(trail)
    }

    #[cold]
    fn note(&mut self, kind: Name, digest: u64) {
        let part = Part { path: self.path.join(".").replace(".[", "["), kind, digest };
        let count = self.counts.entry(part.clone()).or_default();
        if *count == 0 {
            self.parts.push(part);
        }
        *count += 1;
    }

    fn without(&self, other: &Trail) -> Vec<Part> {
        let is_extra = |part: &&Part| self.counts.get(part) > other.counts.get(part);
        self.parts.iter().filter(is_extra).cloned().collect()
    }
}

/// SplitMix64's finalizer, over two words.
#[inline]
fn mix(first: u64, second: u64) -> u64 {
    let word = first.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32) ^ second;
    let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

/// FNV-1a, which the compiler works out for a name that it knows.
#[inline]
fn of_name(name: Name) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    name.bytes().fold(0xcbf2_9ce4_8422_2325, step)
}

fn of_bytes(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

struct Digest<'t>(Option<&'t mut Trail>);

impl<'t> Digest<'t> {
    #[inline]
    fn part(&mut self, kind: Name, content: u64) -> Digested {
        let digest = mix(of_name(kind), content);
        if let Some(trail) = &mut self.0 {
            trail.note(kind, digest);
        }
        Ok(digest)
    }

    #[inline]
    fn enter(&mut self, step: Name) {
        if let Some(trail) = &mut self.0 {
            trail.path.push(step);
        }
    }

    #[inline]
    fn leave(&mut self) {
        if let Some(trail) = &mut self.0 {
            trail.path.pop();
        }
    }

    fn under(&mut self, step: Name, value: &(impl Serialize + ?Sized)) -> Digested {
        self.enter(step);
        let digest = value.serialize(&mut *self);
        self.leave();
        digest
    }

    fn group(&mut self, kind: Name) -> Result<Group<'_, 't>, Error> {
        Ok(Group { digest: self, kind, content: 0, key: 0, is_variant: false })
    }

    fn variant(&mut self, of: Name, kind: Name) -> Result<Group<'_, 't>, Error> {
        self.enter(kind);
        Ok(Group { digest: self, kind, content: of_name(of), key: 0, is_variant: true })
    }
}

/// A value that holds several.
struct Group<'d, 't> {
    digest: &'d mut Digest<'t>,
    kind: Name,
    content: u64,
    /// Of a map's entry, until its value comes.
    key: u64,
    is_variant: bool,
}

impl Group<'_, '_> {
    fn in_order(&mut self, value: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        self.content = mix(self.content, self.digest.under("[]", value)?);
        Ok(())
    }

    fn in_any_order(&mut self, value: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        self.content = self.content.wrapping_add(mix(self.key, self.digest.under("[]", value)?));
        Ok(())
    }

    fn named(&mut self, name: Name, value: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        let field = mix(of_name(name), self.digest.under(name, value)?);
        self.content = self.content.wrapping_add(field);
        Ok(())
    }

    fn finish(self) -> Digested {
        if self.is_variant {
            self.digest.leave();
        }
        self.digest.part(self.kind, self.content)
    }
}

macro_rules! leaves {
    ($($method:ident($type:ty) => $word:expr;)*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Digested {
            self.part(stringify!($type), ($word)(value))
        }
    )*};
}

impl<'d, 't> Serializer for &'d mut Digest<'t> {
    type Ok = u64;
    type Error = Error;
    type SerializeSeq = Group<'d, 't>;
    type SerializeTuple = Group<'d, 't>;
    type SerializeTupleStruct = Group<'d, 't>;
    type SerializeTupleVariant = Group<'d, 't>;
    type SerializeMap = Group<'d, 't>;
    type SerializeStruct = Group<'d, 't>;
    type SerializeStructVariant = Group<'d, 't>;

    leaves! {
        serialize_bool(bool) => u64::from;
        serialize_char(char) => u64::from;
        serialize_u8(u8) => u64::from;
        serialize_u16(u16) => u64::from;
        serialize_u32(u32) => u64::from;
        serialize_u64(u64) => u64::from;
        serialize_u128(u128) => |value: u128| of_bytes(&value.to_le_bytes());
        serialize_i8(i8) => |value| value as u64;
        serialize_i16(i16) => |value| value as u64;
        serialize_i32(i32) => |value| value as u64;
        serialize_i64(i64) => |value| value as u64;
        serialize_i128(i128) => |value: i128| of_bytes(&value.to_le_bytes());
        serialize_f32(f32) => |value: f32| value.to_bits().into();
        serialize_f64(f64) => f64::to_bits;
        serialize_str(&str) => |value: &str| of_bytes(value.as_bytes());
        serialize_bytes(&[u8]) => of_bytes;
    }

    /// As MessagePack answers.
    fn is_human_readable(&self) -> bool {
        false
    }

    fn serialize_none(self) -> Digested {
        self.part("None", 0)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Digested {
        let content = value.serialize(&mut *self)?;
        self.part("Some", content)
    }

    fn serialize_unit(self) -> Digested {
        self.part("()", 0)
    }

    fn serialize_unit_struct(self, name: Name) -> Digested {
        self.part(name, 0)
    }

    fn serialize_unit_variant(self, of: Name, _: u32, variant: Name) -> Digested {
        self.part(variant, of_name(of))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: Name, value: &T) -> Digested {
        let content = value.serialize(&mut *self)?;
        self.part(name, content)
    }

    fn serialize_newtype_variant<T>(self, of: Name, _: u32, variant: Name, value: &T) -> Digested
    where
        T: Serialize + ?Sized,
    {
        let content = self.under(variant, value)?;
        self.part(variant, mix(of_name(of), content))
    }

    /// Order is not compared, so only the type shows that a list has become a set.
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Digested {
        let is_set = type_name::<I>().split('<').next().is_some_and(|name| name.ends_with("Set"));
        let mut group = self.group(if is_set { "set" } else { "sequence" })?;
        for item in items {
            group.in_any_order(&item)?;
        }
        group.finish()
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Group<'d, 't>, Error> {
        self.group("sequence")
    }

    fn serialize_tuple(self, _: usize) -> Result<Group<'d, 't>, Error> {
        self.group("tuple")
    }

    fn serialize_tuple_struct(self, name: Name, _: usize) -> Result<Group<'d, 't>, Error> {
        self.group(name)
    }

    fn serialize_tuple_variant(
        self,
        of: Name,
        _: u32,
        variant: Name,
        _: usize,
    ) -> Result<Group<'d, 't>, Error> {
        self.variant(of, variant)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Group<'d, 't>, Error> {
        self.group("map")
    }

    fn serialize_struct(self, name: Name, _: usize) -> Result<Group<'d, 't>, Error> {
        self.group(name)
    }

    fn serialize_struct_variant(
        self,
        of: Name,
        _: u32,
        variant: Name,
        _: usize,
    ) -> Result<Group<'d, 't>, Error> {
        self.variant(of, variant)
    }
}

macro_rules! groups {
    ($($trait:ident::$method:ident($($name:ident)?) => $add:ident;)*) => {$(
        impl ser::$trait for Group<'_, '_> {
            type Ok = u64;
            type Error = Error;

            fn $method<T>(&mut self, $($name: Name,)? value: &T) -> Result<(), Error>
            where
                T: Serialize + ?Sized,
            {
                self.$add($($name,)? value)
            }

            fn end(self) -> Digested {
                self.finish()
            }
        }
    )*};
}

groups! {
    SerializeSeq::serialize_element() => in_any_order;
    SerializeTuple::serialize_element() => in_order;
    SerializeTupleStruct::serialize_field() => in_order;
    SerializeTupleVariant::serialize_field() => in_order;
    SerializeStruct::serialize_field(name) => named;
    SerializeStructVariant::serialize_field(name) => named;
}

impl ser::SerializeMap for Group<'_, '_> {
    type Ok = u64;
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
        self.key = self.digest.under("[key]", key)?;
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        self.in_any_order(value)
    }

    fn end(self) -> Digested {
        self.finish()
    }
}
