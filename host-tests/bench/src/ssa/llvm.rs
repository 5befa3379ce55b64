//! Generated SSA through LLVM's -O2 and its statepoint pipeline.

use std::fmt::{self, Write};
use std::fs;
use std::process::Command;

use anyhow::Result;
use libloading::Library;
use stillpoint_codegen::Target;

use super::{Entry, Exit, Inst, Op, Operand, Program, Type, Value};
use crate::tools::{CLANG, run, section};

pub struct Compiled {
    entry: Entry,
    pub code_bytes: usize,
    pub stack_map_bytes: usize,
    _library: Library,
}

impl Compiled {
    /// It can be called for as long as `self` lives.
    pub fn entry(&self) -> Entry {
        self.entry
    }
}

pub fn compile(program: &Program) -> Result<Compiled> {
    let folder = tempfile::tempdir()?;
    let tool = |name: &str, arguments: &[&str]| {
        run(Command::new(name).args(arguments).current_dir(&folder))
    };
    fs::write(folder.path().join("program.ll"), export(program)?)?;
    let cpu = if is_x86_feature_detected!("bmi2") { "-mattr=+bmi,+bmi2" } else { "-mattr=" };
    tool(
        "opt-19",
        &[cpu, "-passes=default<O2>,rewrite-statepoints-for-gc", "program.ll", "-o", "program.bc"],
    )?;
    // References may stay in callee-saved registers, as ours do.
    let roots = ["-max-registers-for-gc-values=5", "-fixup-allow-gcptr-in-csr"];
    let padding = format!("-x86-branches-within-32B-boundaries={}", Target::native().jcc_erratum);
    tool(
        "llc-19",
        &[
            cpu,
            roots[0],
            roots[1],
            &padding,
            "-O2",
            "-relocation-model=pic",
            "-filetype=obj",
            "program.bc",
        ],
    )?;
    tool(CLANG, &["-shared", "-Wl,-z,notext", "program.o", "-o", "program.so"])?;
    let object = fs::read(folder.path().join("program.o"))?;
    // SAFETY: the library holds only the function just exported, which has the type of `Entry`.
    let (entry, library) = unsafe {
        let library = Library::new(folder.path().join("program.so"))?;
        (*library.get::<Entry>(b"program")?, library)
    };
    Ok(Compiled {
        entry,
        code_bytes: section(&object, ".text")?.len(),
        stack_map_bytes: section(&object, ".llvm_stackmaps")?.len(),
        _library: library,
    })
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Operand::Value(value) => write!(f, "%v{value}"),
            Operand::Constant(constant) => write!(f, "{constant}"),
        }
    }
}

const REF: &str = "ptr addrspace(1)";

fn export(program: &Program) -> Result<String, fmt::Error> {
    let ty = |value: Value| if program.types[value] == Type::Ref { REF } else { "i64" };
    let mut incoming = vec![Vec::new(); program.blocks.len()];
    for (index, block) in program.blocks.iter().enumerate() {
        if let Exit::Jump { target, args } | Exit::IfBelow { then: target, args, .. } = &block.exit
        {
            incoming[*target].push((index, args));
        }
    }
    let mut out = String::from("target triple = \"x86_64-unknown-linux-gnu\"\n");
    writeln!(out, "define i64 @program({REF} %v0, i64 %v1) nounwind gc \"statepoint-example\" {{")?;
    for (index, block) in program.blocks.iter().enumerate() {
        writeln!(out, "b{index}:")?;
        for (position, &param) in block.params.iter().enumerate().filter(|_| index > 0) {
            let arms = incoming[index]
                .iter()
                .map(|(from, args)| format!("[%v{}, %b{from}]", args[position]));
            writeln!(out, "%v{param} = phi {} {}", ty(param), arms.collect::<Vec<_>>().join(", "))?;
        }
        for (position, &inst) in block.insts.iter().enumerate() {
            let field = format!("%a{index}.{position}");
            if let Inst::Load { object, offset, .. } | Inst::Store { object, offset, .. } = inst {
                writeln!(
                    out,
                    "{field} = getelementptr inbounds i8, {REF} %v{object}, i64 {offset}"
                )?;
            }
            match inst {
                Inst::Binary { result, op, left, right } => {
                    writeln!(out, "%v{result} = {} i64 %v{left}, {right}", name(op))
                }
                Inst::Load { result, .. } => {
                    writeln!(out, "%v{result} = load {}, {REF} {field}, align 8", ty(result))
                }
                Inst::Store { value, .. } => {
                    writeln!(out, "store i64 %v{value}, {REF} {field}, align 8")
                }
                Inst::Call { result, object, number } => {
                    let callee = format!("inttoptr (i64 {} to ptr)", super::callee_address());
                    writeln!(
                        out,
                        "%v{result} = call i64 {callee}({REF} %v{object}, i64 %v{number})"
                    )
                }
            }?;
        }
        match block.exit {
            Exit::Jump { target, .. } => writeln!(out, "br label %b{target}"),
            Exit::IfBelow { left, right, then, otherwise, .. } => {
                writeln!(out, "%c{index} = icmp ult i64 {left}, %v{right}")?;
                writeln!(out, "br i1 %c{index}, label %b{then}, label %b{otherwise}")
            }
            Exit::Return(value) => writeln!(out, "ret i64 %v{value}"),
        }?;
    }
    Ok(out + "}\n")
}

fn name(op: Op) -> &'static str {
    match op {
        Op::Add => "add",
        Op::Sub => "sub",
        Op::Mul => "mul",
        Op::And => "and",
        Op::Or => "or",
        Op::Xor => "xor",
        Op::Shl => "shl",
        Op::Shr => "lshr",
    }
}
