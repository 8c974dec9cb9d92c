//! The grammar of PTX. It knows the shape of an instruction, but no instruction.

mod tokens;

use tokens::Tokens;

use super::ParseError;
use super::types::Type;

/// The largest variable. A card allows less in every space but global memory.
const MAX_VARIABLE: usize = 1 << 24;

pub(super) struct Source<'a> {
    pub version: (u32, u32),
    pub target: u32,
    pub variables: Vec<Variable<'a>>,
    pub functions: Vec<Function<'a>>,
}

#[derive(Default)]
pub(super) struct Function<'a> {
    pub name: &'a str,
    pub is_kernel: bool,
    pub results: Vec<Variable<'a>>,
    pub params: Vec<Variable<'a>>,
    pub max_threads: Option<[u32; 3]>,
    pub required_threads: Option<[u32; 3]>,
    pub body: Vec<Statement<'a>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Storage {
    Register,
    Param,
    Local,
    Shared,
    /// `.const` and `.global`. Compilers put their tables in either.
    Table,
}

#[derive(Clone)]
pub(super) struct Variable<'a> {
    pub name: &'a str,
    pub storage: Storage,
    pub align: usize,
    /// The size in bytes: zero for an array that the launch sizes.
    pub size: usize,
    /// The `N` of `%r<N>`, which declares `%r0` and the `N - 1` after it.
    pub family: Option<u32>,
    pub initial: Vec<u8>,
}

pub(super) enum Statement<'a> {
    Block(Vec<Statement<'a>>),
    Variables(Vec<Variable<'a>>),
    Label(&'a str),
    JumpTable(&'a str, Vec<&'a str>),
    Instruction(Instruction<'a>),
}

pub(super) struct Instruction<'a> {
    pub line: u32,
    pub guard: Option<Operand<'a>>,
    pub opcode: &'a str,
    pub operands: Vec<Operand<'a>>,
}

pub(super) enum Operand<'a> {
    Name(&'a str),
    /// `!p`
    Not(&'a str),
    /// An integer, or the bits of an `f32`.
    Bits(u64),
    Float(f64),
    /// `{a, b}`, `(a, b)` or `a|b`
    Group(Vec<Operand<'a>>),
    /// `[base+offset]`
    Address(Box<Operand<'a>>, u64),
}

impl<'a> Source<'a> {
    pub fn parse(text: &'a str) -> Result<Self, ParseError> {
        let tokens = &mut Tokens::new(text);
        tokens.expect(".version")?;
        let version = tokens.parse("a version", |token| {
            let (major, minor) = token.split_once('.')?;
            Some((major.parse().ok()?, minor.parse().ok()?))
        })?;
        tokens.expect(".target")?;
        let target = tokens.parse("a target such as sm_80", |token| {
            token.strip_prefix("sm_")?.trim_end_matches('a').parse().ok()
        })?;
        while tokens.eat(",") {
            tokens.name()?;
        }
        tokens.expect(".address_size")?;
        tokens.expect("64")?;

        let mut source = Self { version, target, variables: Vec::new(), functions: Vec::new() };
        loop {
            match tokens.peek() {
                "" => return Ok(source),
                ".visible" | ".extern" | ".weak" => _ = tokens.take(),
                ".file" => tokens.skip_line(),
                ".pragma" => tokens.skip_past(";"),
                ".section" => tokens.skip_past("}"),
                ".entry" | ".func" => source.functions.extend(function(tokens)?),
                _ => source.variables.extend(declaration(tokens)?),
            }
        }
    }
}

/// A function, or nothing for a mere prototype.
fn function<'a>(tokens: &mut Tokens<'a>) -> Result<Option<Function<'a>>, ParseError> {
    let parameters = |tokens: &mut Tokens<'a>| {
        if !tokens.eat("(") {
            return Ok(Vec::new());
        }
        tokens.list_until(")", |tokens| {
            let element = element(tokens)?;
            variable(tokens, element)
        })
    };
    let mut function = Function {
        is_kernel: tokens.take() == ".entry",
        results: parameters(tokens)?,
        name: tokens.name()?,
        params: parameters(tokens)?,
        ..Function::default()
    };
    loop {
        if tokens.eat(".maxntid") {
            function.max_threads = Some(dimensions(tokens)?);
        } else if tokens.eat(".reqntid") {
            function.required_threads = Some(dimensions(tokens)?);
        } else if tokens.eat(".minnctapersm") || tokens.eat(".maxnreg") {
            tokens.number()?;
        } else if tokens.eat(";") {
            return Ok(None);
        } else if !tokens.eat(".noreturn") {
            function.body = block(tokens)?;
            return Ok(Some(function));
        }
    }
}

fn dimensions(tokens: &mut Tokens<'_>) -> Result<[u32; 3], ParseError> {
    let given = tokens.list(Tokens::number)?;
    Ok(std::array::from_fn(|axis| given.get(axis).copied().unwrap_or(1)))
}

fn block<'a>(tokens: &mut Tokens<'a>) -> Result<Vec<Statement<'a>>, ParseError> {
    tokens.expect("{")?;
    let mut statements = Vec::new();
    while !tokens.eat("}") {
        match tokens.peek() {
            ".loc" => tokens.skip_line(),
            ".pragma" | ";" => tokens.skip_past(";"),
            "{" => statements.push(Statement::Block(block(tokens)?)),
            directive if directive.starts_with('.') => {
                statements.push(Statement::Variables(declaration(tokens)?));
            }
            _ => statements.push(label_or_instruction(tokens)?),
        }
    }
    Ok(statements)
}

fn label_or_instruction<'a>(tokens: &mut Tokens<'a>) -> Result<Statement<'a>, ParseError> {
    let line = tokens.line();
    let guard = tokens.eat("@").then(|| operand(tokens)).transpose()?;
    let word = tokens.name()?;
    Ok(if !tokens.eat(":") {
        let operands = tokens.list_until(";", operand)?;
        Statement::Instruction(Instruction { line, guard, opcode: word, operands })
    } else if tokens.eat(".branchtargets") {
        Statement::JumpTable(word, tokens.list_until(";", Tokens::name)?)
    } else {
        Statement::Label(word)
    })
}

fn operand<'a>(tokens: &mut Tokens<'a>) -> Result<Operand<'a>, ParseError> {
    Ok(if tokens.eat("{") {
        Operand::Group(tokens.list_until("}", operand)?)
    } else if tokens.eat("(") {
        Operand::Group(tokens.list_until(")", operand)?)
    } else if tokens.eat("[") {
        let base = operand(tokens)?;
        let offset = if tokens.eat("+") || tokens.peek() == "-" { integer(tokens)? } else { 0 };
        tokens.expect("]")?;
        Operand::Address(Box::new(base), offset)
    } else if tokens.eat("!") {
        Operand::Not(tokens.name()?)
    } else if tokens.peek().starts_with(|c: char| c == '-' || c.is_ascii_digit()) {
        literal(tokens)?
    } else {
        let name = Operand::Name(tokens.name()?);
        if tokens.eat("|") { Operand::Group(vec![name, operand(tokens)?]) } else { name }
    })
}

fn literal<'a>(tokens: &mut Tokens<'a>) -> Result<Operand<'a>, ParseError> {
    let negative = tokens.eat("-");
    let signed = |bits: u64| Operand::Bits(if negative { bits.wrapping_neg() } else { bits });
    let float = |value: f64| Operand::Float(if negative { -value } else { value });
    tokens.parse("a number", |token| {
        let digits = |skip, radix| u64::from_str_radix(token[skip..].trim_end_matches('U'), radix);
        Some(match token.as_bytes() {
            [b'0', b'f' | b'F', ..] if !negative => Operand::Bits(digits(2, 16).ok()?),
            [b'0', b'd' | b'D', ..] => float(f64::from_bits(digits(2, 16).ok()?)),
            [b'0', b'x' | b'X', ..] => signed(digits(2, 16).ok()?),
            _ if token.contains('.') => float(token.parse().ok()?),
            [b'0', ..] => signed(digits(0, 8).ok()?),
            _ => signed(digits(0, 10).ok()?),
        })
    })
}

fn integer(tokens: &mut Tokens<'_>) -> Result<u64, ParseError> {
    match literal(tokens)? {
        Operand::Bits(bits) => Ok(bits),
        _ => Err(tokens.expected("an integer before this")),
    }
}

fn declaration<'a>(tokens: &mut Tokens<'a>) -> Result<Vec<Variable<'a>>, ParseError> {
    let element = element(tokens)?;
    tokens.list_until(";", |tokens| variable(tokens, element.clone()))
}

/// The start of a declaration, as a nameless scalar.
fn element<'a>(tokens: &mut Tokens<'a>) -> Result<Variable<'a>, ParseError> {
    let storage = tokens.parse("a declaration", |token| match token {
        ".reg" => Some(Storage::Register),
        ".param" => Some(Storage::Param),
        ".local" => Some(Storage::Local),
        ".shared" => Some(Storage::Shared),
        ".const" | ".global" => Some(Storage::Table),
        _ => None,
    })?;
    let align = if tokens.eat(".align") { tokens.number()? as usize } else { 1 };
    let size = tokens.parse("a type", |token| Type::named(token.strip_prefix('.')?))?.size();
    // What follows `.ptr` describes the pointee.
    if tokens.eat(".ptr") {
        tokens.eat(".global");
        if tokens.eat(".align") {
            tokens.number()?;
        }
    }
    let align = align.max(size);
    Ok(Variable { name: "", storage, align, size, family: None, initial: Vec::new() })
}

fn variable<'a>(
    tokens: &mut Tokens<'a>,
    element: Variable<'a>,
) -> Result<Variable<'a>, ParseError> {
    let element_size = element.size;
    let mut variable = Variable { name: tokens.name()?, ..element };
    if tokens.eat("<") {
        variable.family = Some(tokens.number()?);
        tokens.expect(">")?;
    }
    while tokens.eat("[") {
        variable.size *= if tokens.peek() == "]" { 0 } else { tokens.number()? as usize };
        if variable.size > MAX_VARIABLE {
            return Err(tokens.expected("a smaller array before this"));
        }
        tokens.expect("]")?;
    }
    if tokens.eat("=") {
        let values =
            if tokens.eat("{") { tokens.list_until("}", integer)? } else { vec![integer(tokens)?] };
        let bytes = |value: u64| value.to_le_bytes().into_iter().take(element_size);
        variable.initial = values.into_iter().flat_map(bytes).collect();
        variable.size = variable.size.max(variable.initial.len());
    }
    Ok(variable)
}
