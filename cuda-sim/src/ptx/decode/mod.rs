//! Turns a kernel's statements into a [`Program`].

mod convert;
mod float;
mod integer;
mod memory;
mod operands;
mod rank;
mod symbols;
mod warp;

use operands::{Decoded, Decoding, Problem};
use symbols::{Scope, Symbol, Symbols};

use super::program::{Instruction, Op};
use super::syntax::{self, Function, Source, Statement};
use super::{Kernel, ParseError};

pub(super) fn kernel<'a>(
    source: &'a Source<'a>,
    entry: &'a Function<'a>,
) -> Result<Kernel, ParseError> {
    let mut decoder =
        Decoder { source, symbols: Symbols::default(), labels: Vec::new(), calls: Vec::new() };
    decoder.symbols.scopes.push(Scope::default());
    decoder.symbols.declare(&source.variables);
    let params = entry.params.iter().map(|param| {
        let offset = decoder.symbols.declare_param(param);
        offset..offset + param.size
    });
    let params = params.collect();
    decoder.block(&entry.body)?;

    let Symbols { mut program, static_shared, dynamic_align, .. } = decoder.symbols;
    program.dynamic_shared = static_shared.next_multiple_of(dynamic_align.max(1));
    let line = program.instructions.last().map_or(1, |last| last.line);
    program.instructions.push(Instruction { op: Op::Exit, guard: None, rank: 0, line });
    for instruction in &mut program.instructions {
        let resolve = |label: &mut usize| *label = decoder.labels[*label];
        match &mut instruction.op {
            Op::Branch(label) => resolve(label),
            Op::Switch(_, labels) => labels.iter_mut().for_each(resolve),
            _ => {}
        }
    }
    rank::assign(&mut program.instructions);
    Ok(Kernel {
        name: entry.name.into(),
        params,
        static_shared,
        max_threads: entry.max_threads,
        required_threads: entry.required_threads,
        program,
    })
}

struct Decoder<'a> {
    source: &'a Source<'a>,
    symbols: Symbols<'a>,
    /// The position of each label. Until the end, branches hold indices into this.
    labels: Vec<usize>,
    /// The functions being inlined, each with the label that its `ret` goes to.
    calls: Vec<(&'a str, usize)>,
}

impl<'a> Decoder<'a> {
    fn block(&mut self, statements: &'a [Statement<'a>]) -> Result<(), ParseError> {
        self.symbols.scopes.push(Scope::default());
        // A branch may come before its label.
        let mut label = self.labels.len();
        for statement in statements {
            if let Statement::Label(name) = statement {
                let label = self.new_label();
                self.symbols.innermost().symbols.insert(name, Symbol::Label(label));
            }
        }
        for statement in statements {
            match statement {
                Statement::Block(inner) => self.block(inner)?,
                Statement::Variables(variables) => self.symbols.declare(variables),
                Statement::Label(_) => {
                    self.place_label(label);
                    label += 1;
                }
                Statement::JumpTable(name, targets) => {
                    // A table with an unknown target stays undeclared, which its user reports.
                    let labels = targets.iter().map(|target| self.label(target).ok());
                    if let Some(labels) = labels.collect() {
                        self.symbols.innermost().symbols.insert(name, Symbol::JumpTable(labels));
                    }
                }
                Statement::Instruction(instruction) => self.instruction(instruction)?,
            }
        }
        self.symbols.scopes.pop();
        Ok(())
    }

    fn instruction(&mut self, instruction: &'a syntax::Instruction<'a>) -> Result<(), ParseError> {
        let &syntax::Instruction { line, opcode, .. } = instruction;
        let (needed, target) = (oldest_target(opcode), self.source.target);
        if needed > target {
            let message = format!("`{opcode}` needs sm_{needed}, but the target is sm_{target}");
            return Err(ParseError { line, message });
        }
        let decoded = Decoding::new(self, instruction).and_then(|mut decoding| {
            decoding.any()?;
            decoding.finish()
        });
        decoded.map_err(|problem| {
            let message = match problem {
                Problem::Unsupported => format!("the simulator does not know `{opcode}`"),
                Problem::Operands => format!("wrong operands for `{opcode}`"),
                Problem::Undefined(name) => format!("`{name}` is not defined"),
                Problem::Recursive => "the simulator does not run recursive calls".into(),
                Problem::InCallee(error) => return error,
            };
            ParseError { line, message }
        })
    }

    fn new_label(&mut self) -> usize {
        self.labels.push(0);
        self.labels.len() - 1
    }

    fn place_label(&mut self, label: usize) {
        self.labels[label] = self.symbols.program.instructions.len();
    }

    fn symbol(&mut self, name: &'a str) -> Decoded<Symbol> {
        self.symbols.find(name).ok_or_else(|| Problem::Undefined(name.into()))
    }

    fn label(&mut self, name: &'a str) -> Decoded<usize> {
        match self.symbol(name)? {
            Symbol::Label(label) => Ok(label),
            _ => Err(Problem::Operands),
        }
    }
}

/// The first architecture that has an instruction with all its modifiers.
fn oldest_target(opcode: &str) -> u32 {
    let introduced = |word| match word {
        "fence" | "relaxed" | "acquire" | "release" | "acq_rel" => 70,
        "ldmatrix" => 75,
        "async" | "tf32" | "bf16" | "bf16x2" => 80,
        "stmatrix" => 90,
        _ => 0,
    };
    opcode.split('.').map(introduced).fold(0, u32::max)
}

impl Decoding<'_, '_> {
    fn any(&mut self) -> Decoded {
        match self.name {
            "bra" | "brx" | "call" | "ret" | "exit" | "trap" => self.control(),
            "bar" | "barrier" => self.barrier(),
            "shfl" => self.shuffle(),
            "mma" => self.multiply_matrices(),
            "ldmatrix" | "stmatrix" => self.move_matrices(),
            "ld" | "st" => self.load_or_store(),
            "atom" | "red" => self.atomic(),
            "membar" | "fence" => self.fence(),
            "cp" => self.copy_async(),
            "cvta" => self.convert_address(),
            "cvt" => self.convert(),
            "mov" => self.mov(),
            _ => match self.take_type()? {
                ty if ty.is_float() && self.name != "selp" => self.float(ty),
                ty => self.integer(ty),
            },
        }
    }

    fn control(&mut self) -> Decoded {
        self.take("uni");
        let op = match (self.name, self.decoder.calls.last().copied()) {
            ("bra", _) => Op::Branch(self.decoder.label(self.name_at(0)?)?),
            ("brx", _) if self.take("idx") => match self.decoder.symbol(self.name_at(1)?)? {
                Symbol::JumpTable(labels) => Op::Switch(self.input_at(0)?, labels.into()),
                _ => return Err(Problem::Operands),
            },
            ("call", _) => return self.call(),
            ("ret", Some((_, after))) => Op::Branch(after),
            ("ret" | "exit", _) => Op::Exit,
            ("trap", _) => Op::Trap,
            _ => return Err(Problem::Unsupported),
        };
        self.emit(op)
    }

    /// Inlines `call (results), function, (arguments)`.
    fn call(&mut self) -> Decoded {
        use syntax::Operand::{Group, Name};
        let (results, name, arguments) = match self.operands {
            [Group(results), Name(name), Group(arguments)] => (&results[..], name, &arguments[..]),
            [Group(results), Name(name)] => (&results[..], name, &[][..]),
            [Name(name), Group(arguments)] => (&[][..], name, &arguments[..]),
            [Name(name)] => (&[][..], name, &[][..]),
            _ => return Err(Problem::Operands),
        };
        let callee = self.decoder.source.functions.iter().find(|function| function.name == *name);
        let callee = callee.ok_or_else(|| Problem::Undefined((*name).into()))?;
        if (results.len(), arguments.len()) != (callee.results.len(), callee.params.len()) {
            return Err(Problem::Operands);
        }
        if self.decoder.calls.iter().any(|(caller, _)| caller == name) {
            return Err(Problem::Recursive);
        }
        let mut scope = Scope::default();
        let formals = callee.results.iter().chain(&callee.params);
        for (formal, actual) in formals.zip(results.iter().chain(arguments)) {
            let Name(actual) = actual else { return Err(Problem::Operands) };
            scope.symbols.insert(formal.name, self.decoder.symbol(actual)?);
        }

        let after = self.decoder.new_label();
        if let Some(guard) = &mut self.guard {
            guard.negated ^= true;
            self.emit(Op::Branch(after))?;
        }
        let decoder = &mut *self.decoder;
        decoder.symbols.scopes.push(scope);
        decoder.calls.push((name, after));
        decoder.block(&callee.body).map_err(Problem::InCallee)?;
        decoder.calls.pop();
        decoder.symbols.scopes.pop();
        decoder.place_label(after);
        Ok(())
    }
}
