//! Code and stack maps as text for people.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::rc::Rc;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt::{self, Display};
use core::ops::Range;

use iced_x86::{Formatter, Instruction, IntelFormatter, Mnemonic, SymbolResolver, SymbolResult};
use stillpoint_codegen::ir::Module;
use stillpoint_codegen::tables::{LineTable, SourceFrame, StackMaps, TableError};
use stillpoint_codegen::x64::Object;

use crate::decode;

/// The column at which a safepoint's map starts.
const NOTE_COLUMN: usize = 40;

/// Compiled code with its tables and names, ready to be shown.
///
/// ```
/// use stillpoint_codegen::{ir::Module, x64::Object};
/// use stillpoint_inspect::Listing;
///
/// fn show(module: &Module<'_>, object: &Object<'_>) {
///     let listing = Listing::new(module, object);
///     println!("{}\n{}", listing.asm(), listing.stack_maps());
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Listing<'c> {
    pub(crate) code: &'c [u8],
    maps: StackMaps<'c>,
    pub(crate) lines: LineTable<'c>,
    /// By the function's index in its module.
    names: Vec<String>,
    /// The import that the `mov` at each offset loads.
    imports: BTreeMap<u32, String>,
    only: Option<&'c str>,
}

impl<'c> Listing<'c> {
    /// The listing of `object`, which was compiled from `module`. It leaves out the data objects.
    pub fn new(module: &Module<'_>, object: &'c Object<'_>) -> Self {
        let names = module.functions().map(|id| module.name(id));
        let data = object.data_ranges().first().map_or(object.code_size(), |it| it.start as usize);
        let mut listing =
            Self::from_parts(&object.code()[..data], object.stack_maps(), object.lines(), names)
                .expect("the compiler's tables are well formed");
        let imports = object.relocations().iter();
        // A call leads to an import's thunk, or reads the address in it.
        let places = imports.flat_map(|it| {
            [decode::BYTES_BEFORE_IMM64, 0].map(|back| (it.offset - back, it.import))
        });
        listing.imports = places.map(|(at, import)| (at, module.name(import).into())).collect();
        listing
    }

    /// The listing of code that was compiled elsewhere. `names` are those of the module's functions in
    /// order, and may stop short or be empty.
    pub fn from_parts(
        code: &'c [u8],
        stack_maps: &'c [u8],
        lines: &'c [u8],
        names: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Self, TableError> {
        Ok(Listing {
            code,
            maps: StackMaps::parse(stack_maps)?,
            lines: LineTable::parse(lines)?,
            names: names.into_iter().map(Into::into).collect(),
            imports: BTreeMap::new(),
            only: None,
        })
    }

    /// The same listing, cut down to the function called `name`.
    #[must_use]
    pub fn only(self, name: &'c str) -> Self {
        Listing { only: Some(name), ..self }
    }

    /// The disassembly, with the map beside each safepoint.
    pub fn asm(&self) -> impl Display {
        fmt::from_fn(|out| {
            let mut parts: Vec<_> = self.functions().collect();
            let stubs = self.lines.functions().last().map_or(0, |last| last.end);
            let stubs = stubs..self.code.len() as u32;
            if self.only.is_none() && !stubs.is_empty() {
                parts.push((".stubs".into(), stubs.clone()));
            }
            let labels = Rc::new(self.labels(stubs));
            let mut formatter = formatter(labels.clone());
            parts.into_iter().enumerate().try_for_each(|(i, (name, range))| {
                writeln!(out, "{}{name}:", if i == 0 { "" } else { "\n" })?;
                self.write_code(out, range, &labels, &mut formatter)
            })
        })
    }

    /// The safepoints of each function, each with its map.
    pub fn stack_maps(&self) -> impl Display {
        fmt::from_fn(|out| {
            let mut safepoints = self.maps.iter().map(|it| it.offset).peekable();
            self.functions().try_for_each(|(name, range)| {
                writeln!(out, "{name}:")?;
                while let Some(offset) = safepoints.next_if(|&offset| offset <= range.end) {
                    if offset > range.start {
                        writeln!(out, "  {offset:04x}  {}", self.safepoint(offset, None))?;
                    }
                }
                Ok(())
            })
        })
    }

    /// The lines of `/tmp/perf-PID.map` for this code, which is mapped at `address`. A function without a name
    /// goes by that of the first that was inlined into it.
    pub fn perf_map(&self, address: u64) -> impl Display {
        fmt::from_fn(move |out| {
            let mut write = |range: Range<u32>, name: &str| {
                writeln!(out, "{:x} {:x} {name}", address + u64::from(range.start), range.len())
            };
            let (mut lines, mut stubs) = (self.lines.lines().peekable(), 0);
            for it in self.lines.functions() {
                let mut shown = it.function;
                while let Some(line) = lines.next_if(|line| line.offset < it.end) {
                    if self.given_name(shown).is_none() {
                        let named = line.frames.filter(|it| self.given_name(it.function).is_some());
                        shown = named.last().map_or(shown, |outermost| outermost.function);
                    }
                }
                write(it.start..it.end, &self.name(shown))?;
                stubs = it.end;
            }
            let stubs = stubs..self.code.len() as u32;
            if stubs.is_empty() { Ok(()) } else { write(stubs, ".stubs") }
        })
    }

    fn given_name(&self, function: u32) -> Option<&String> {
        self.names.get(function as usize).filter(|name| !name.is_empty())
    }

    pub(crate) fn name(&self, function: u32) -> String {
        let name = self.given_name(function);
        name.map_or_else(|| format!("function{function}"), |name| name.escape_debug().to_string())
    }

    fn functions(&self) -> impl Iterator<Item = (String, Range<u32>)> {
        let all = self.lines.functions().map(|it| (self.name(it.function), it.start..it.end));
        all.filter(|(name, _)| self.only.is_none_or(|only| only == name))
    }

    /// A name for every offset that code refers to.
    fn labels(&self, stubs: Range<u32>) -> BTreeMap<u32, String> {
        let mut labels = BTreeMap::new();
        let mut refer = |range: Range<u32>| {
            let decoded = decode::function(self.code, range.clone());
            let tables = decoded.tables.into_iter();
            let mut targets: Vec<u32> =
                tables.flat_map(|(at, to)| to.into_iter().chain([at])).collect();
            for inst in &decoded.instructions {
                targets.extend(decode::side_exit(inst, &self.maps));
                targets.extend(inst.is_call_near().then(|| inst.near_branch_target() as u32));
                let reads_callee = inst.is_call_near_indirect() && inst.is_ip_rel_memory_operand();
                targets.extend(reads_callee.then(|| inst.ip_rel_memory_address() as u32));
            }
            targets.sort_unstable();
            targets.dedup();
            let (local, far): (Vec<_>, _) = targets.into_iter().partition(|at| range.contains(at));
            let local = local.into_iter().filter(|at| !stubs.contains(at) && *at != range.start);
            labels.extend(local.zip(0..).map(|(at, number)| (at, format!(".L{number}"))));
            labels.extend(far.into_iter().filter(|at| stubs.contains(at)).map(|at| {
                (at, self.imports.get(&at).cloned().unwrap_or_else(|| format!(".stub_{at:x}")))
            }));
        };
        self.lines.functions().for_each(|it| refer(it.start..it.end));
        labels.extend(self.lines.functions().map(|it| (it.start, self.name(it.function))));
        labels
    }

    fn write_code(
        &self,
        out: &mut fmt::Formatter<'_>,
        range: Range<u32>,
        labels: &BTreeMap<u32, String>,
        formatter: &mut IntelFormatter,
    ) -> fmt::Result {
        let decoded = decode::function(self.code, range.clone());
        let (mut text, mut shown) = (String::new(), String::new());
        for inst in &decoded.instructions {
            let (offset, end) = (inst.ip32(), inst.next_ip32());
            let is_entry = offset == range.start && self.lines.function_at(offset).is_some();
            if let Some(label) = labels.get(&offset).filter(|_| !is_entry) {
                writeln!(out, "{label}:")?;
            }
            let place = self.place(offset);
            if place != shown && !place.is_empty() {
                writeln!(out, "        ;{place}")?;
            }
            shown = place;
            text.clear();
            if let Some(import) = self.imports.get(&offset) {
                text = format!("mov {}, {import}", formatter.format_register(inst.op0_register()));
            } else if inst.mnemonic() == Mnemonic::Nop {
                text.push_str("nop");
            } else {
                formatter.format(inst, &mut text);
            }
            if self.maps.find(end).is_some() {
                let map = self.safepoint(end, Some(labels));
                writeln!(out, "  {offset:04x}  {text:NOTE_COLUMN$}; {map}")?;
            } else {
                writeln!(out, "  {offset:04x}  {text}")?;
            }
        }
        let label = |at| labels.get(at).map_or("?", String::as_str);
        decoded.tables.iter().try_for_each(|(offset, targets)| {
            let targets: Vec<&str> = targets.iter().map(label).collect();
            writeln!(out, "{}:\n  {offset:04x}  table {}", label(offset), targets.join(", "))
        })
    }

    /// The source place of the code at `offset`, as the IR's text has it.
    fn place(&self, offset: u32) -> String {
        let mut frames = self.lines.frames(offset).peekable();
        let mut text = String::new();
        while let Some(SourceFrame { function, position, .. }) = frames.next() {
            text.extend(position.map(|position| format!(" !{position}")));
            text.extend(frames.peek().map(|_| format!(" @{}", self.name(function))));
        }
        text
    }

    fn safepoint(&self, offset: u32, labels: Option<&BTreeMap<u32, String>>) -> String {
        let map = self.maps.find(offset).map(|it| it.map).unwrap_or_default();
        match self.maps.landing(offset).map(|at| (at, labels.and_then(|all| all.get(&at)))) {
            Some((_, Some(label))) => format!("{map}; unwinds to {label}"),
            Some((landing, None)) => format!("{map}; unwinds to {landing:04x}"),
            None => map.to_string(),
        }
    }
}

struct Labels(Rc<BTreeMap<u32, String>>);

impl SymbolResolver for Labels {
    fn symbol(
        &mut self,
        inst: &Instruction,
        _: u32,
        _: Option<u32>,
        address: u64,
        _: u32,
    ) -> Option<SymbolResult<'_>> {
        let is_code = inst.near_branch_target() == address && address != 0
            || inst.is_call_near()
            || inst.is_ip_rel_memory_operand();
        let label = self.0.get(&u32::try_from(address).ok()?).filter(|_| is_code)?;
        Some(SymbolResult::with_str(address, label))
    }
}

pub(crate) fn formatter(labels: Rc<BTreeMap<u32, String>>) -> IntelFormatter {
    let mut formatter = IntelFormatter::with_options(Some(Box::new(Labels(labels))), None);
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_space_after_operand_separator(true);
    options.set_show_branch_size(false);
    options.set_branch_leading_zeros(false);
    options.set_signed_immediate_operands(true);
    formatter
}
