//! The commands that can be submitted in a list, as one type, so that the list needs no heap.

use super::{
    Advance, Command, CopyBytes, DenseBackward, DenseForward, DenseHead, Encode, EncodeBackward,
    Gather, LayerNormBackward, LayerNormForward, Optimize, ScaleAddBackward, ScaleAddForward,
    Score, SumSquares, SumWeights, WholeNetwork, ZeroBytes,
};

macro_rules! any_command {
    ($($name:ident),* $(,)?) => {
        #[allow(clippy::large_enum_variant, reason = "a box would allocate in every step")]
        pub(crate) enum AnyCommand {
            $($name($name),)*
        }

        impl AnyCommand {
            pub fn as_command(&self) -> &dyn Command {
                match self {
                    $(Self::$name(command) => command,)*
                }
            }

            pub fn boxed(self) -> Box<dyn Command> {
                match self {
                    $(Self::$name(command) => Box::new(command),)*
                }
            }
        }

        $(impl From<$name> for AnyCommand {
            fn from(command: $name) -> Self {
                Self::$name(command)
            }
        })*
    };
}

any_command! {
    Advance,
    CopyBytes,
    DenseBackward,
    DenseForward,
    DenseHead,
    Encode,
    EncodeBackward,
    Gather,
    LayerNormBackward,
    LayerNormForward,
    Optimize,
    ScaleAddBackward,
    ScaleAddForward,
    Score,
    SumSquares,
    SumWeights,
    WholeNetwork,
    ZeroBytes,
}
