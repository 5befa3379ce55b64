//! A linked program, interpreted or compiled.

use core::fmt;

use stillpoint_mem::{Shared, Vacant, Vec};

use super::helpers::{Binding, Poll};
use super::{Helpers, Location, explain};
use crate::load::image::Image;
use crate::load::link;
use crate::model::{
    Bytecode, ContextLayout, EntryKind, Error, Fault, Inst, MapDefinition, Parameter,
};
use crate::run::native::Compiled;

/// One of a program's entries. It is good for that program, its clones and its compiled forms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Entry(pub(crate) usize);

impl Entry {
    /// The entry at this position among [`Program::entries`]. Calling one that is not there is the fault
    /// `bad input`.
    pub const fn at(position: usize) -> Entry {
        // The largest number stands for no entry at all.
        Entry(if position == usize::MAX { position - 1 } else { position })
    }
}

/// Validated code with its helpers, from which any number of [`Instance`](crate::Instance)s are
/// made. It is interpreted unless it came from [`compile`](Self::compile). A clone shares it.
///
/// ```
/// # use stillpoint_bpf::*;
/// # use stillpoint_alloc::{MappedCode, System};
/// let image = Image::from_assembly("one: mov %r0, 1\nexit\ntwo: mov %r0, 2\nexit", &System)?;
/// let program = Program::with_entries(&image, &Helpers::new(&System), &["one", "two"])?;
/// let program = program.compile(&CompileOptions::new(), &MappedCode)?;
/// let mut instance = Instance::new(&program, (), &Limits::new())?;
/// assert_eq!(instance.call(program.entry("two").unwrap(), &mut []), Ok(2));
/// # Ok::<(), Error>(())
/// ```
pub struct Program<'a, C = ()> {
    pub(crate) code: Shared<'a, Bytecode<'a>>,
    /// By `HelperId`.
    pub(crate) bindings: Shared<'a, Vec<'a, Binding<'a, C>>>,
    pub(crate) on_poll: Option<Poll<'a, C>>,
    #[cfg(feature = "linux")]
    pub(crate) on_discard: Option<fn(&mut C, usize)>,
    pub(crate) compiled: Option<Shared<'a, Compiled<'a>>>,
    /// A bit for each type of map that the host supplies in place of the built-in one.
    pub(crate) hosts_types: u32,
}

impl<'a, C: 'a> Program<'a, C> {
    /// Links the function `entry`, or else the image's only program, with what it uses.
    pub fn new(image: &Image, helpers: &Helpers<'a, C>) -> Result<Self, Error> {
        Self::with_entries(image, helpers, &[])
    }

    /// Links the functions that `entries` names, which share an instance's globals, heap and maps.
    /// With none it is [`new`](Self::new).
    pub fn with_entries(
        image: &Image,
        helpers: &Helpers<'a, C>,
        entries: &[&str],
    ) -> Result<Self, Error> {
        Self::link(image, helpers, &mut entries.iter().map(|&name| (name, None)))
    }

    /// The same, where the host says what each entry is called with, whatever its section, unless it gives
    /// `None`. The first
    /// function of bytecode or assembly is named `entry`.
    pub fn with_contexts(
        image: &Image,
        helpers: &Helpers<'a, C>,
        entries: &[(&str, impl Into<Option<ContextLayout>> + Copy)],
    ) -> Result<Self, Error> {
        Self::link(
            image,
            helpers,
            &mut entries.iter().map(|&(name, context)| (name, context.into())),
        )
    }

    fn link(image: &Image, helpers: &Helpers<'a, C>, entries: link::Wanted) -> Result<Self, Error> {
        let memory = helpers.memory();
        let mut code = Vacant::new(memory)?.fill(Bytecode::new(memory));
        let mut bindings = Vacant::new(memory)?.fill(Vec::new(memory));
        helpers.bind(&mut code, &mut bindings, !image.maps.is_empty())?;
        link::link(image, helpers, entries, &mut code)?;
        #[cfg(feature = "linux")]
        {
            crate::load::image::program_type::allow_metadata(&mut code);
            helpers.hide_from_callx(&mut code);
        }
        Ok(Program {
            code: code.into(),
            bindings: bindings.into(),
            on_poll: helpers.on_poll.clone(),
            #[cfg(feature = "linux")]
            on_discard: helpers.on_discard,
            compiled: None,
            hosts_types: helpers.hosts_types(),
        })
    }

    /// The entries in the order in which they were named, with their names and kinds.
    pub fn entries(&self) -> impl Iterator<Item = (Entry, &str, EntryKind)> {
        self.code.entries.iter().enumerate().map(|(index, entry)| {
            let name = Some(self.code.text(entry.name)).filter(|name| !name.is_empty());
            (Entry(index), name.unwrap_or("entry"), entry.kind)
        })
    }

    /// What an entry is called with.
    pub fn context(&self, entry: Entry) -> Option<ContextLayout> {
        self.code.entries.get(entry.0).map(|entry| self.code.contexts[entry.context])
    }

    /// The same, as a kind.
    #[inline]
    pub fn kind(&self, entry: Entry) -> Option<EntryKind> {
        self.code.entries.get(entry.0).map(|entry| entry.kind)
    }

    /// Whether it calls a helper that may resize a packet. If not, its packets need no room around them.
    pub fn resizes_packets(&self) -> bool {
        self.code.may_pass(Parameter::Packet)
    }

    /// The entry `name`.
    pub fn entry(&self, name: &str) -> Option<Entry> {
        self.entries().find(|(_, known, _)| *known == name).map(|(entry, ..)| entry)
    }

    /// The maps that the image declares, and then its [shared globals](Image::share_globals).
    pub fn maps(&self) -> impl Iterator<Item = (&str, MapDefinition)> {
        self.code.maps.iter().map(|&(name, definition)| (self.code.text(name), definition))
    }

    /// The instructions of the functions that the entries reach, where `lddw` is one.
    pub fn instructions(&self) -> usize {
        self.code.insts.values().iter().filter(|inst| **inst != Inst::Continuation).count()
    }

    /// Where a run of this program faulted, and then the calls that led there. It ends after the
    /// innermost 16.
    pub fn backtrace(&self, fault: &Fault) -> impl Iterator<Item = Location<'_>> {
        fault.frames().iter().filter_map(|&pc| explain::locate(&self.code, pc))
    }

    /// A fault of this program for a person to read: its kind, the object and where that came
    /// from, and the backtrace with source lines.
    pub fn explain<'e>(&'e self, fault: &'e Fault) -> impl fmt::Display + use<'e, 'a, C> {
        fmt::from_fn(|f| explain::explain(&self.code, fault, f))
    }
}

impl<C> Clone for Program<'_, C> {
    fn clone(&self) -> Self {
        let Program { code, bindings, on_poll, compiled, hosts_types, .. } = self;
        Program {
            code: code.clone(),
            bindings: bindings.clone(),
            on_poll: on_poll.clone(),
            #[cfg(feature = "linux")]
            on_discard: self.on_discard,
            compiled: compiled.clone(),
            hosts_types: *hosts_types,
        }
    }
}

impl<C> fmt::Debug for Program<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program")
            .field("compiled", &self.compiled.is_some())
            .finish_non_exhaustive()
    }
}
