//! What is known of classes and instances apart from their values.
//!
//! An instance's tag names its *shape*: its class, and the fields that it has, in the order in which it got
//! them. Adding a field changes the shape. So given the tag, every property is at a known place.
//!
//! ```text
//! an instance:     [ tag ] [ class  ] [ fields, up to the shape's capacity ]
//! one with more:   [ tag ] [ record ] [ the first fields ]
//!                              '--> [ tag ] [ class ] [ the other fields ]
//! ```
//!
//! A declaration that runs twice with the same superclass gives two class objects with one tag, since they
//! differ only in what their methods have captured.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use stillpoint_runtime::Trap;

use crate::bytecode::{ClassDeclaration, FunctionId, Name};
use crate::value::{Kind, Tag};

/// The word of an instance, and of its record, that leads to its class. The fields follow it.
pub const CLASS: usize = 1;
pub const FIRST_FIELD: usize = 2;

/// The most fields in an instance itself.
const MAX_CAPACITY: usize = 32;
/// About how many bytes a class or a shape takes, and how many more for each of its names.
const ENTRY_BYTES: usize = 256;
const NAME_BYTES: usize = 48;

#[derive(Clone, Copy)]
pub struct Method {
    /// The word of the class object that has its closure.
    pub word: usize,
    pub function: FunctionId,
}

/// Where a property of an instance is.
#[derive(Clone, Copy)]
pub enum Member {
    /// In this word of the instance.
    Field(usize),
    /// In this word of its record.
    Spilled(usize),
    Method(Method),
    Missing,
}

pub struct Class {
    pub name: Name,
    pub methods: BTreeMap<Name, Method>,
    /// The tag of a new instance.
    pub empty_shape: Tag,
    /// The fields that its instances are expected to get.
    expected: BTreeSet<Name>,
}

pub struct Shape {
    pub class: Tag,
    pub capacity: usize,
    fields: Vec<Name>,
    transitions: BTreeMap<Name, Tag>,
}

impl Shape {
    /// How many fields are in the record. With none, there is no record.
    pub fn spilled(&self) -> usize {
        self.fields.len().saturating_sub(self.capacity)
    }
}

pub struct Classes {
    classes: Vec<Class>,
    shapes: Vec<Shape>,
    /// By the index of the declaration, and that of the superclass.
    declared: BTreeMap<(usize, Option<usize>), Tag>,
    /// None of this is ever freed, so it has a limit of its own.
    bytes_left: usize,
}

impl Classes {
    pub fn new(limit: usize) -> Self {
        // A tag has room for the indices.
        let bytes_left = limit.min(1 << 32);
        Classes { classes: Vec::new(), shapes: Vec::new(), declared: BTreeMap::new(), bytes_left }
    }

    pub fn class(&self, tag: Tag) -> &Class {
        &self.classes[tag.index()]
    }

    pub fn shape(&self, tag: Tag) -> &Shape {
        &self.shapes[tag.index()]
    }

    pub fn method(&self, class: Tag, name: Name) -> Option<Method> {
        self.class(class).methods.get(&name).copied()
    }

    pub fn member(&self, shape: Tag, name: Name) -> Member {
        let Shape { class, capacity, ref fields, .. } = *self.shape(shape);
        match fields.iter().position(|&field| field == name) {
            Some(index) if index < capacity => Member::Field(FIRST_FIELD + index),
            Some(index) => Member::Spilled(FIRST_FIELD + index - capacity),
            None => self.method(class, name).map_or(Member::Missing, Member::Method),
        }
    }

    fn charge(&mut self, names: usize) -> Result<(), Trap> {
        let left = self.bytes_left.checked_sub(ENTRY_BYTES + NAME_BYTES * names);
        self.bytes_left = left.ok_or(Trap::OutOfMemory)?;
        Ok(())
    }

    fn add_shape(&mut self, class: Tag, capacity: usize, fields: Vec<Name>) -> Result<Tag, Trap> {
        self.charge(fields.len())?;
        self.shapes.push(Shape { class, capacity, fields, transitions: BTreeMap::new() });
        Ok(Tag::new(Kind::Instance, self.shapes.len() - 1))
    }

    /// The tag of the class that the declaration with this index makes.
    pub fn declare(
        &mut self,
        (index, declaration): (usize, &ClassDeclaration),
        superclass: Option<Tag>,
    ) -> Result<Tag, Trap> {
        let key = (index, superclass.map(Tag::index));
        if let Some(&tag) = self.declared.get(&key) {
            return Ok(tag);
        }
        let inherited = superclass.map(|tag| self.class(tag));
        let (mut methods, mut expected) =
            inherited.map(|it| (it.methods.clone(), it.expected.clone())).unwrap_or_default();
        for &(name, function) in &declaration.methods {
            let word = methods.get(&name).map_or(1 + methods.len(), |overridden| overridden.word);
            methods.insert(name, Method { word, function });
        }
        expected.extend(&declaration.fields);
        self.charge(methods.len() + expected.len())?;
        let tag = Tag::new(Kind::Class, self.classes.len());
        let empty_shape = self.add_shape(tag, expected.len().min(MAX_CAPACITY), Vec::new())?;
        self.classes.push(Class { name: declaration.name, methods, empty_shape, expected });
        self.declared.insert(key, tag);
        Ok(tag)
    }

    /// The shape that follows from adding the field `name`, if an instance has ever done that.
    pub fn transition(&self, shape: Tag, name: Name) -> Option<Tag> {
        self.shape(shape).transitions.get(&name).copied()
    }

    /// The same in any case. If the field does not fit, later instances of the class get more room.
    pub fn add_field(&mut self, shape: Tag, name: Name) -> Result<Tag, Trap> {
        if let Some(next) = self.transition(shape, name) {
            return Ok(next);
        }
        let Shape { class, capacity, ref fields, .. } = *self.shape(shape);
        let fields = [fields, &[name][..]].concat();
        if (self.shape(self.class(class).empty_shape).capacity + 1..=MAX_CAPACITY)
            .contains(&fields.len())
        {
            self.classes[class.index()].empty_shape =
                self.add_shape(class, fields.len(), Vec::new())?;
        }
        let next = self.add_shape(class, capacity, fields)?;
        self.shapes[shape.index()].transitions.insert(name, next);
        Ok(next)
    }
}
