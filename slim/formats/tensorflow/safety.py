"""A graph may read and write files, open connections and call Python. slim runs none of that."""

import re
from collections.abc import Container

from slim.errors import InputError
from slim.formats.tensorflow.program import Op, Program

# An op that TensorFlow marks as stateful runs only if it is one of these, whose state is all in memory.
_HARMLESS_STATE = re.compile(
    r"If|Case|While|StatefulPartitionedCall|Assert|Print|CheckNumerics(V2)?|Timestamp"
    r"|Random\w+|\w*TruncatedNormal|Multinomial|Stateful(Uniform|Standard|Random)\w+|Rng\w+|\w+CandidateSampler"
    r"|TensorArray\w*|Stack(Push|Pop|Close)?(V2)?|(Temporary)?Variable(V2|Shape)?|VarHandleOp|VarIsInitializedOp"
    r"|(Read|Assign|AssignAdd|AssignSub)VariableOp|Resource(Gather|Scatter|StridedSlice|Apply|SparseApply)\w*"
    r"|DisableCopyOnRead|(Mutable|MutableDense)?HashTable(OfTensors)?(V2)?|LookupTable\w+|InitializeTable(V2)?"
    r"|StaticRegex\w+|SampleDistortedBoundingBox(V2)?"
)
# These reach outside the process although their definitions do not say so.
_UNMARKED_EFFECTS = re.compile(
    r"(Read|Write)File|MatchingFiles|ImmutableConst|(Eager)?PyFunc\w*|Debug\w+|Copy(Host)?|Abort|(Try)?Rpc\w*"
    r"|\w*Reader\w*|\w*Dataset\w*|\w*FromTextFile\w*|Save\w*|Restore\w*|MergeV2Checkpoints|LoadAndRemapMatrix"
    r"|GenerateVocabRemapping|RemoteCall|Xla\w+|_Xla\w+|TPU\w+|Collective\w+|Nccl\w+|Decode(Proto\w*)|EncodeProto"
    r"|FileSystem\w+|_(Host)?(Send|Recv)"
)


def reaches_outside(op: Op, program: Program) -> bool:
    if op.type in program.bodies:
        return False
    if _UNMARKED_EFFECTS.fullmatch(op.type):
        return True
    return program.is_stateful(op) and not _HARMLESS_STATE.fullmatch(op.type)


def check_runnable(program: Program, allowed: Container[str] = ()) -> None:
    """Refuses a program, which holds only what will run, if any op in it is unknown or unsafe."""
    for body in program.bodies.values():
        for op in body.ops.values():
            if program.definition(op) is None and op.name not in body.inputs:
                problem = "an op that this TensorFlow does not have"
            elif reaches_outside(op, program) and op.type not in allowed:
                problem = "which can reach files, the network or Python code, so slim does not run it"
            else:
                continue
            raise InputError(
                f"node {op.name!r} is a {op.type}, {problem}; leave it out with --input or --output"
            )
