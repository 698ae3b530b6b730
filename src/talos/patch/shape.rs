//! How a value's type affects a merge. Talos merges typed Go structs, so the result of a patch
//! depends on them.

use crate::model::Minor;
use crate::talos::schema::{RULES, Type};

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// A struct or one of its fields. An empty value in a patch leaves the field unchanged.
    Struct,
    /// A number that a patch can set to 0.
    OptionalNumber,
    /// A map with any keys, whose values are strings.
    StringMap,
    /// Command-line flags. A patch replaces each flag whole.
    Flags,
    /// Any YAML.
    FreeForm,
}

impl Shape {
    /// The shape of the value at `path`, whose parent has this shape.
    pub fn inside(self, path: &str, talos: Minor) -> Self {
        if self != Self::Struct {
            return self;
        }
        match Type::at(path).map(Type::item) {
            Some(Type::Flags) if talos >= RULES.flag_lists_since => Self::Flags,
            Some(Type::Flags) => Self::StringMap,
            Some(Type::Map(values)) if **values == Type::Text => Self::StringMap,
            Some(Type::OptionalNumber) => Self::OptionalNumber,
            Some(Type::Any) => Self::FreeForm,
            _ => Self::Struct,
        }
    }
}
