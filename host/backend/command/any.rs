//! The commands that can be submitted in a list, as one type, so that none needs a box.

use super::{
    Advance, Bfloat16, Command, CopyBytes, DenseBackward, DenseForward, DenseGradients, DenseHead,
    Encode, EncodeBackward, Gather, LayerNormBackward, LayerNormForward, Optimize, RoundToBf16,
    ScaleAddBackward, ScaleAddForward, Score, SumSquares, SumWeights, WholeNetwork, ZeroBytes,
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

type Bf16Backward = DenseBackward<Bfloat16>;
type Bf16Forward = DenseForward<Bfloat16>;
type Bf16Gather = Gather<Bfloat16>;
type Bf16Gradients = DenseGradients<Bfloat16>;
type Bf16Head = DenseHead<Bfloat16>;
type Bf16LastForward = DenseForward<Bfloat16, f32>;

any_command! {
    Advance,
    Bf16Backward,
    Bf16Forward,
    Bf16Gather,
    Bf16Gradients,
    Bf16Head,
    Bf16LastForward,
    CopyBytes,
    DenseBackward,
    DenseForward,
    DenseGradients,
    DenseHead,
    Encode,
    EncodeBackward,
    Gather,
    LayerNormBackward,
    LayerNormForward,
    Optimize,
    RoundToBf16,
    ScaleAddBackward,
    ScaleAddForward,
    Score,
    SumSquares,
    SumWeights,
    WholeNetwork,
    ZeroBytes,
}
