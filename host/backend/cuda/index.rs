//! Gathering and scattering rows by a caller's indices.
//!
//! The host cannot check the indices without waiting. So each stream has a record on the card, where
//! a kernel notes one that is out of range, and the host reads it after it has waited anyway.

use std::ptr;

use cust::sys;
use warpmill_kernels_gpu::indices::{self, OutOfRange};
use warpmill_kernels_gpu::{Global, Kernel, gather, scatter};

use super::vector::{has_packs, pack};
use super::{Checked, Cuda};
use crate::Result;
use crate::backend::Scalar;
use crate::backend::command::{
    Execute, GatherRows, Indices, ScatterAdd, index_out_of_range, invalid_input,
};

/// A stream's record of indices that were out of range.
#[derive(Default)]
pub(super) struct IndexReport {
    /// On the card, once a kernel has needed it.
    address: Option<u64>,
    /// Whether work that might write it has been queued since it was last read.
    unread: bool,
    /// Where it is copied to. A copy whose wait has failed may still land here.
    copy: Box<OutOfRange>,
}

impl IndexReport {
    /// Notes work, such as a graph, that might have a kernel with indices.
    pub fn expect(&mut self) {
        self.unread = self.address.is_some();
    }
}

impl Cuda {
    /// Waits for the stream, and fails if an index was out of range in the work since the last
    /// such call.
    pub fn synchronize_checked(&mut self) -> Result<()> {
        self.synchronize()?;
        let (true, Some(address)) = (self.index_report.unread, self.index_report.address) else {
            return Ok(());
        };
        let (context, copy) = (self.context().clone(), ptr::from_mut(&mut *self.index_report.copy));
        context.bound(|| {
            // SAFETY: both ends are a record, and live until the stream has been drained.
            unsafe {
                sys::cuMemcpyDtoHAsync_v2(copy.cast(), address, size_of::<OutOfRange>(), self.raw())
            }
            .check("cuMemcpyDtoHAsync")
        })?;
        self.synchronize()?;
        let OutOfRange { count, position, index, rows, source } = *self.index_report.copy;
        if count > 0 {
            context.bound(|| self.clear_report(address))?;
        }
        self.index_report.unread = false;
        let (column, value) = ((index >> 32) as usize, f32::from_bits(index as u32));
        let invalid =
            |entries| invalid_input(position as usize, column, value, entries).during("encode");
        let out_of_range = |operation| index_out_of_range(position, index, rows).during(operation);
        match source {
            _ if count == 0 => Ok(()),
            OutOfRange::GATHER => Err(out_of_range("gather_rows")),
            OutOfRange::SCATTER => Err(out_of_range("scatter_add_rows")),
            OutOfRange::GRID => Err(invalid(None)),
            _ => Err(invalid(Some(rows as usize))),
        }
    }

    fn clear_report(&self, address: u64) -> Result<()> {
        // SAFETY: the record lives as long as the stream, whose kernels alone use it.
        unsafe { sys::cuMemsetD8Async(address, 0, size_of::<OutOfRange>(), self.raw()) }
            .check("cuMemsetD8Async")
    }

    /// The record, for a kernel that may write it.
    pub(super) fn report(&mut self) -> Result<Global<OutOfRange>> {
        let address = match self.index_report.address {
            Some(address) => address,
            // A capture has been rehearsed, so it never comes here.
            None => {
                let address = self.permanent(size_of::<OutOfRange>())?;
                self.clear_report(address)?;
                *self.index_report.address.insert(address)
            }
        };
        self.index_report.expect();
        Ok(Global::new(address))
    }

    /// The indices, for a kernel's parameters.
    fn indices(&mut self, indices: Indices) -> Result<indices::Indices> {
        let (data, wide) = match indices {
            Indices::Narrow(indices) => (indices.global(), false),
            Indices::Wide(indices) => (indices.global().cast(), true),
        };
        Ok(indices::Indices { data, wide, report: self.report()? })
    }
}

impl Execute<Cuda> for GatherRows {
    unsafe fn execute(&self, cuda: &mut Cuda) -> Result<()> {
        let (table, out) = (self.table.params()?, self.out.params()?);
        let row_threads = out.cols.div_ceil(4).next_power_of_two().min(gather::THREADS);
        let (indices, row_threads_log2) = (cuda.indices(self.indices)?, row_threads.ilog2());
        let params = gather::RowParams { table, indices, out, row_threads_log2 };
        let blocks = out.rows.div_ceil(gather::THREADS / row_threads);
        // SAFETY: passed on from the caller.
        unsafe { cuda.launch(gather::gather_rows, [blocks, 1, 1], &params) }
    }
}

impl<T: Scalar> Execute<Cuda> for ScatterAdd<T> {
    unsafe fn execute(&self, cuda: &mut Cuda) -> Result<()> {
        /// Every block reads all the indices, so there are only enough to hide memory's latency.
        const BLOCKS_PER_MULTIPROCESSOR: u32 = 2;

        let kernel =
            Kernel::for_type::<T, _, _>(scatter::scatter_add_f32, scatter::scatter_add_f64);
        let (x, table) = (self.x.params()?, self.table.params()?);
        let packed = has_packs(self.x) && has_packs(self.table);
        let accesses = if packed { x.cols / pack::<T>() as u32 } else { x.cols };
        let row_threads = accesses.next_power_of_two().min(scatter::THREADS);
        // An empty table still needs a block, to find that its indices are out of range.
        let busy_groups = x.rows.min(table.rows.max(1));
        let most = BLOCKS_PER_MULTIPROCESSOR * cuda.context().card.multiprocessors;
        let blocks = busy_groups.div_ceil(scatter::THREADS / row_threads).min(most);
        let (indices, row_threads_log2) = (cuda.indices(self.indices)?, row_threads.ilog2());
        let params = scatter::Params { x, indices, table, packed, row_threads_log2 };
        // SAFETY: passed on from the caller.
        unsafe { cuda.launch(kernel, [blocks, 1, 1], &params) }
    }
}
