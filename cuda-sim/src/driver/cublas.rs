//! A strict stand-in for cuBLAS's matrix products. Its matrices are column-major.

use std::ffi::{CStr, c_void};
use std::ops::Range;

use super::State;
use super::allocation::read_written;
use super::entry::functions;
use super::failure::{Cause, Failure, Result, code, require};
use super::handle::{Handle, Out};
use super::schedule::{Task, Work};
use crate::FaultKind;

const VERSION: [i32; 3] = [12, 9, 1];

// Of `cudaDataType_t`.
const R_32F: u32 = 0;
const R_64F: u32 = 1;
const R_16BF: u32 = 14;
// Of `cublasComputeType_t`.
const COMPUTE_32F: u32 = 68;
const COMPUTE_64F: u32 = 70;
const COMPUTE_32F_FAST_16BF: u32 = 75;
const COMPUTE_32F_FAST_TF32: u32 = 77;

pub struct BlasHandle {
    pub context: Handle,
    stream: Handle,
    /// Its address and length.
    workspace: Option<(u64, usize)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Arithmetic {
    /// The factors are rounded to so many fraction bits.
    Single {
        fraction_bits: u32,
    },
    Double,
}

impl Arithmetic {
    fn size(self) -> usize {
        if self == Self::Double { 8 } else { 4 }
    }

    /// Rounds to nearest, ties to even.
    fn factor(self, value: f64) -> f64 {
        let Self::Single { fraction_bits: kept @ ..23 } = self else { return value };
        let (bits, unit) = ((value as f32).to_bits(), 1 << (23 - kept));
        let rounded = bits.wrapping_add(unit / 2 - 1 + u32::from(bits & unit != 0)) & !(unit - 1);
        if value.is_nan() { value } else { f32::from_bits(rounded).into() }
    }
}

/// A bf16, an `f32` or an `f64`, by its length.
fn decode(bytes: &[u8]) -> f64 {
    match *bytes {
        [low, high] => f32::from_le_bytes([0, 0, low, high]).into(),
        [a, b, c, d] => f32::from_le_bytes([a, b, c, d]).into(),
        _ => f64::from_le_bytes(bytes.try_into().unwrap_or_default()),
    }
}

/// In eight sums, which the processor can add side by side.
fn dot(left: &[f64], right: &[f64]) -> f64 {
    let ((left, left_rest), (right, right_rest)) = (left.as_chunks::<8>(), right.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (x, y) in left.iter().zip(right) {
        sums = std::array::from_fn(|lane| sums[lane] + x[lane] * y[lane]);
    }
    let rest = left_rest.iter().zip(right_rest).map(|(x, y)| x * y);
    sums.into_iter().chain(rest).fold(0.0, |sum, term| sum + term)
}

/// A matrix as it is stored.
#[derive(Clone, Copy)]
struct Matrix {
    address: u64,
    rows: usize,
    columns: usize,
    ld: usize,
    transposed: bool,
    /// The bytes of an element.
    size: usize,
}

impl Matrix {
    /// The matrix that is `rows` by `columns` once `operation` is applied.
    fn new(
        name: &str,
        (address, ld, operation): Operand,
        [rows, columns]: [i32; 2],
        size: usize,
    ) -> Result<Self> {
        require(operation <= 2, || format!("{operation} is not an operation for {name}"))?;
        require(rows >= 0 && columns >= 0, || format!("{name} has a negative size"))?;
        let (rows, columns) = if operation == 0 { (rows, columns) } else { (columns, rows) };
        require(ld >= rows.max(1), || format!("{name} has {rows} rows, but its ld is {ld}"))?;
        let [rows, columns, ld] = [rows, columns, ld].map(|size| size as usize);
        Ok(Self { address, rows, columns, ld, transposed: operation != 0, size })
    }

    /// The bytes from its first element to the end of its last.
    fn extent(&self) -> usize {
        match self.rows.min(self.columns) {
            0 => 0,
            _ => ((self.columns - 1) * self.ld + self.rows).saturating_mul(self.size),
        }
    }

    fn overlaps(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|m| m.column_bytes(m.address as usize));
        ours.iter().any(|column| {
            let next = theirs.get(theirs.partition_point(|other| other.end <= column.start));
            next.is_some_and(|other| other.start < column.end && !other.is_empty())
        })
    }

    fn column_bytes(&self, offset: usize) -> Vec<Range<usize>> {
        let size = self.size;
        let start = |column| offset + column * self.ld * size;
        (0..self.columns).map(|column| start(column)..start(column) + self.rows * size).collect()
    }
}

/// An address, a leading dimension and a `cublasOperation_t`.
type Operand = (u64, i32, u32);

#[derive(Clone)]
pub struct Gemm {
    matrices: [Matrix; 3],
    alpha: f64,
    beta: f64,
    arithmetic: Arithmetic,
    workspace: Option<(u64, usize)>,
    pub may_allocate: bool,
}

impl State {
    fn create_blas_handle(&mut self) -> Result<Handle> {
        let context = self.current()?;
        self.forbid_unsafe_call("creating a cuBLAS handle")?;
        Ok(self.blas_handles.insert(BlasHandle { context, stream: Handle::NULL, workspace: None }))
    }

    fn destroy_blas_handle(&mut self, handle: Handle) -> Result {
        let context = self.blas_handles.get(handle)?.context;
        self.require_bound_to_release(context, "the cuBLAS handle")?;
        self.forbid_unsafe_call("destroying a cuBLAS handle")?;
        // cuBLAS waits for the whole context here, which breaks any thread's capture.
        self.forbid_captures(|capture| capture.context == context, "destroying a cuBLAS handle")?;
        self.blas_handles.remove(handle)?;
        self.alive(context)
    }

    fn blas_handle(&mut self, handle: Handle) -> Result<&mut BlasHandle> {
        self.require_current(self.blas_handles.get(handle)?.context, "the cuBLAS handle")?;
        self.blas_handles.get_mut(handle)
    }

    fn set_blas_stream(&mut self, handle: Handle, stream: Handle) -> Result {
        self.resolve(stream)?;
        let handle = self.blas_handle(handle)?;
        (handle.stream, handle.workspace) = (stream, None);
        Ok(())
    }

    fn set_blas_workspace(&mut self, handle: Handle, address: u64, len: usize) -> Result {
        require(address.is_multiple_of(256), || "the workspace is not 256-byte aligned".into())?;
        if len > 0 {
            self.require_memory(self.current()?, address, len)?;
        }
        self.blas_handle(handle)?.workspace = (len > 0).then_some((address, len));
        Ok(())
    }

    /// # Safety
    /// `scalars`, alpha and beta, must be null or point to values of the matrices' type.
    unsafe fn gemm(
        &mut self,
        handle: Handle,
        [m, n, k]: [i32; 3],
        scalars: [*const c_void; 2],
        [a, b, c]: [Operand; 3],
        (types, compute): ([u32; 3], u32),
    ) -> Result {
        let &mut BlasHandle { context, stream, workspace } = self.blas_handle(handle)?;
        let stream = self.resolve(stream)?;
        let architecture = self.devices[self.device_of(context)?].card.architecture;
        let single =
            |bits| Arithmetic::Single { fraction_bits: if architecture < 80 { 23 } else { bits } };
        let arithmetic = match (types, compute) {
            ([R_32F, R_32F, R_32F], COMPUTE_32F) => single(23),
            ([R_32F, R_32F, R_32F], COMPUTE_32F_FAST_TF32) => single(10),
            ([R_32F, R_32F, R_32F], COMPUTE_32F_FAST_16BF) => single(7),
            ([R_16BF, R_16BF, R_32F], COMPUTE_32F) if architecture >= 80 => single(23),
            ([R_64F, R_64F, R_64F], COMPUTE_64F) => Arithmetic::Double,
            _ => return Err(Failure::unsupported(format_args!("types {types:?} with {compute}"))),
        };
        let size = arithmetic.size();
        let on_host = |&scalar: &*const c_void| {
            !scalar.is_null() && self.locate(scalar.addr() as u64, 1).is_err()
        };
        require(scalars.iter().all(on_host), || "alpha and beta must be in host memory".into())?;
        // SAFETY: the caller promises it. They are read now, so a capture freezes them.
        let scalars =
            scalars.map(|scalar| unsafe { std::slice::from_raw_parts(scalar.cast(), size) });
        let [alpha, beta] = scalars.map(decode);

        let factor_size = if types[0] == R_16BF { 2 } else { size };
        let matrices = [
            Matrix::new("A", a, [m, k], factor_size)?,
            Matrix::new("B", b, [k, n], factor_size)?,
            Matrix::new("C", c, [m, n], size)?,
        ];
        if m == 0 || n == 0 {
            return Ok(());
        }
        for matrix in matrices.iter().filter(|matrix| matrix.extent() > 0) {
            self.require_memory(context, matrix.address, matrix.extent())?;
            let aligned = matrix.address.is_multiple_of(matrix.size as u64);
            require(aligned, || format!("{:#x} is not aligned for its type", matrix.address))?;
        }
        let [a, b, c] = matrices;
        require(!c.overlaps(&a) && !c.overlaps(&b), || "C overlaps a factor".into())?;
        let recommended = if architecture >= 90 { 32 << 20 } else { 4 << 20 };
        let may_allocate = workspace.is_none_or(|(_, len)| len < recommended);
        let gemm = Gemm { matrices, alpha, beta, arithmetic, workspace, may_allocate };
        self.submit(stream, Task::Gemm(gemm))
    }

    pub fn run_gemm(&mut self, work: &Work, gemm: &Gemm) -> Result {
        let &Gemm { matrices: [a, b, c], alpha, beta, arithmetic, workspace, .. } = gemm;
        if let Some((address, len)) = workspace {
            self.access(work, address, len, true)?;
        }
        let depth = if alpha == 0.0 {
            0
        } else if a.transposed {
            a.rows
        } else {
            a.columns
        };
        // Both with the depth contiguous.
        let mut factors = [Vec::new(), Vec::new()];
        if depth > 0 {
            factors = [self.load(work, a, !a.transposed)?, self.load(work, b, b.transposed)?];
            factors.iter_mut().flatten().for_each(|value| *value = arithmetic.factor(*value));
        }
        let old = if beta == 0.0 { Vec::new() } else { self.load(work, c, false)? };

        let (base, columns) = self.columns_of(work, c)?;
        let memory = self.touch(work, base, columns.clone(), true)?;
        for (column, place) in columns.iter().enumerate() {
            let mut bytes = Vec::with_capacity(place.len());
            for row in 0..c.rows {
                let left = &factors[0][row * depth..][..depth];
                let right = &factors[1][column * depth..][..depth];
                let sum = dot(left, right);
                let kept = old.get(column * c.rows + row).map_or(0.0, |old| beta * old);
                match arithmetic {
                    Arithmetic::Double => bytes.extend((alpha * sum + kept).to_le_bytes()),
                    _ => bytes.extend(((alpha * sum + kept) as f32).to_le_bytes()),
                }
            }
            memory.write(place.start, &bytes);
        }
        self.counters.cublas_products += 1;
        Ok(())
    }

    /// The start of a matrix's allocation, and where its columns are in that.
    fn columns_of(&self, work: &Work, matrix: Matrix) -> Result<(u64, Vec<Range<usize>>)> {
        let base = self.base_for(work, matrix.address, matrix.extent())?;
        Ok((base, matrix.column_bytes((matrix.address - base) as usize)))
    }

    /// A matrix's elements, column after column, or row after row.
    fn load(&mut self, work: &Work, matrix: Matrix, by_rows: bool) -> Result<Vec<f64>> {
        let (base, columns) = self.columns_of(work, matrix)?;
        let memory = self.touch(work, base, columns.clone(), false)?;
        let mut values = vec![0.0; matrix.rows * matrix.columns];
        let mut bytes = vec![0; matrix.rows * matrix.size];
        for (column, place) in columns.iter().enumerate() {
            read_written(work, memory, base, place.start, &mut bytes)?;
            for (row, value) in bytes.chunks(matrix.size).enumerate() {
                let at = if by_rows {
                    row * matrix.columns + column
                } else {
                    column * matrix.rows + row
                };
                values[at] = decode(value);
            }
        }
        Ok(values)
    }
}

functions! {
    s, status;

    cublasGetProperty(property: u32, out: Out<i32>) =>
        out.set(*VERSION.get(property as usize).ok_or_else(|| Failure::argument("no such property"))?);
    cublasCreate_v2(out: Out<Handle>) => out.set(s.create_blas_handle()?);
    cublasDestroy_v2(handle: Handle) => s.destroy_blas_handle(handle);
    cublasSetStream_v2(handle: Handle, stream: Handle) => s.set_blas_stream(handle, stream);
    cublasSetWorkspace_v2(handle: Handle, address: u64, len: usize) =>
        s.set_blas_workspace(handle, address, len);
    cublasSgemm_v2(
        handle: Handle, op_a: u32, op_b: u32, m: i32, n: i32, k: i32, alpha: *const c_void,
        a: u64, lda: i32, b: u64, ldb: i32, beta: *const c_void, c: u64, ldc: i32
    ) => {
        let operands = [(a, lda, op_a), (b, ldb, op_b), (c, ldc, 0)];
        s.gemm(handle, [m, n, k], [alpha, beta], operands, ([R_32F; 3], COMPUTE_32F))
    };
    cublasDgemm_v2(
        handle: Handle, op_a: u32, op_b: u32, m: i32, n: i32, k: i32, alpha: *const c_void,
        a: u64, lda: i32, b: u64, ldb: i32, beta: *const c_void, c: u64, ldc: i32
    ) => {
        let operands = [(a, lda, op_a), (b, ldb, op_b), (c, ldc, 0)];
        s.gemm(handle, [m, n, k], [alpha, beta], operands, ([R_64F; 3], COMPUTE_64F))
    };
    cublasGemmEx(
        handle: Handle, op_a: u32, op_b: u32, m: i32, n: i32, k: i32, alpha: *const c_void,
        a: u64, a_type: u32, lda: i32, b: u64, b_type: u32, ldb: i32, beta: *const c_void,
        c: u64, c_type: u32, ldc: i32, compute: u32, algorithm: i32
    ) => {
        let operands = [(a, lda, op_a), (b, ldb, op_b), (c, ldc, 0)];
        s.gemm(handle, [m, n, k], [alpha, beta], operands, ([a_type, b_type, c_type], compute))
    };
}

/// A `cublasStatus_t`.
fn status(result: Result) -> u32 {
    let Err(Failure { code, cause, .. }) = result else { return 0 };
    match (code, cause) {
        (_, Cause::Fault(FaultKind::Context | FaultKind::Handle)) => 1, // not initialized
        (code::OUT_OF_MEMORY, _) => 3,
        (code::INVALID_VALUE, _) => 7,
        (code::NOT_SUPPORTED, _) => 15,
        _ => 13, // execution failed
    }
}

pub fn lookup(name: &CStr) -> *const c_void {
    find(name)
}
