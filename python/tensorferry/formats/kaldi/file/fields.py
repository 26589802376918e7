"""The types of the values that follow each token in stock Kaldi, and the names that their tensors get.

Neither mode says whether a number is an int or a float, nor text whether a group is a matrix or a vector.
"""

from __future__ import annotations

import re

# A type that ends in "..." is repeated up to the next token.
_TOKENS_BY_TYPES = {
    "int": """Dim BlockDim InputDim OutputDim RankIn RankOut Rank UpdatePeriod TimePeriod SpecAugmentMaxRegions
        TimeMaskMaxFrames ZeroingInterval RecurrenceInterval NumSelfRepaired NumBackpropped InputPeriod OutputPeriod
        LeftContext RightContext NumLogCountFeatures NumFiltersIn NumFiltersOut HeightIn HeightOut
        HeightSubsampleOut NumBlocks NumRepeats MaxRowsProcess NumComponents InputXDim InputYDim InputZDim FiltXDim
        FiltYDim FiltXStep FiltYStep InputVectorization PoolXSize PoolYSize PoolZSize PoolXStep PoolYStep PoolZStep
        CellDim RecurrentDim NumHeads KeyDim ValueDim NumLeftInputs NumRightInputs TimeStride NumLeftInputsRequired
        NumRightInputsRequired ConstComponentDim DctDim DctKeepDim PatchDim PatchStep PatchStride PoolSize PoolStep
        PoolStride FeatureDim NestedNnetCount NestedNnet NumBasis Basis FmapXLen FmapYLen FiltXLen FiltYLen
        ConnectFmap PoolXLen PoolYLen LOrder ROrder LStride RStride Shift DIMENSION NUMPDFS""",
    "int int": "RankInOut",
    "float": """LearningRateFactor MaxChange L2Regularize LearningRate SelfRepairLowerThreshold SelfRepairUpperThreshold
        SelfRepairScale OrthonormalConstraint NumSamplesHistory Alpha Epsilon TargetRms BackpropScale
        DropoutProportion SpecAugmentMaxProportion ZeroedProportion Scale ClippingThreshold ZeroingThreshold
        SelfRepairClippedProportionThreshold SelfRepairTarget VarianceFloor MaxMemoryMb NumMinibatchesHistory
        SelfRepairThreshold KeyScale MaxChangePerSample MaxChangePerMinibatch AvgInputCount P Power DropoutScale
        Stddev LearnRateCoef BiasLearnRateCoef MaxNorm AlphaLearnRateCoef BetaLearnRateCoef DropoutRate
        DropoutRetention GradClip DiffClip CellClip CellDiffClip ClipGradient GradientBoost Shrinkage
        SelectorLearnRateCoef""",
    "float float": "AlphaInOut",
    "double": """Count OderivCount NumDimsSelfRepaired NumDimsProcessed NumElementsClipped NumElementsZeroed
        NumElementsProcessed NumZeroingBoundaries SelfRepairTotal StatsCount UpdateCount ActiveScalingCount
        MaxChangeScaleStats IvectorOffset""",
    "bool": """IsGradient UseNaturalGradient AddLogStddev DropoutPerFrame NormBasedClipping IncludeVarinance
        OutputStddevs UseDropout IsUpdatable OutputContext AppendedConv Normalize Reorder""",
    "ints": "TimeOffsets RequiredTimeOffsets Sizes Context FrameOffset",
    "matrix": "LinearParams FilterParams CuMatrix PosteriorStats w_h MEANS_INVVARS INV_VARS MEANS_INVCOVARS",
    "vector": """BiasParams ValueAvg DerivAvg OderivRms StatsMean StatsVar SelfRepairConfig SelfRepairProb Scales Bias
        Params Offsets Output EntropyStats ValueSum DerivSum AvgInput Priors GCONSTS WEIGHTS""",
    "vector matrix vector": "Plda",
    "packed...": "INV_COVARS SigmaInv",
    "": "Continuous Model ConvolutionModel /ConvolutionModel Filters FrameWeight Selector /ParallelComponent",
}
_TYPES = {
    f"<{token}>": types.split() for types, tokens in _TOKENS_BY_TYPES.items() for token in tokens.split()
}

_EXCEPTIONS = {
    ("IvectorExtractor", "<w>"): ["matrix"],
    ("IvectorExtractor", "<w_vec>"): ["vector"],
    ("IvectorExtractor", "<M>"): ["int", "matrix..."],
    ("LinearComponent", "<Params>"): ["matrix"],
    ("LstmNonlinearityComponent", "<Params>"): ["matrix"],
    ("LstmNonlinearityComponent", "<ValueAvg>"): ["matrix"],
    ("LstmNonlinearityComponent", "<DerivAvg>"): ["matrix"],
    ("OutputGruNonlinearityComponent", "<w_h>"): ["vector"],
    ("TimeHeightConvolutionComponent", "<Offsets>"): ["pairs"],
    ("ClipGradientComponent", "<NumElementsClipped>"): ["int"],
    ("ClipGradientComponent", "<NumElementsProcessed>"): ["int"],
    ("PermuteComponent", "<Reorder>"): ["ints"],
    ("ConvolutionalComponent", "<Bias>"): [],
    ("Convolutional2DComponent", "<Bias>"): [],
}

# These differ between components or releases, but the value itself shows which it is.
SELF_DESCRIBING = {"<TestMode>": {}, "<OnlySumming>": {"number": "float"}, "<ColumnMap>": {"number": "ints"}}

# Kaldi holds these as doubles, so their text is read as float64.
DOUBLE_ARRAYS = ("kl_stats", "entropy_stats", "posterior_stats", "plda")
DOUBLE_OBJECTS = ("IvectorExtractor", "IvectorExtractorStats")

_NAMES = {"<LinearParams>": "weight", "<CuMatrix>": "weight", "<BiasParams>": "bias"}


def types_after(component: str, token: str) -> list[str] | None:
    """The types of the values that follow a token in this type of component, or None for an unknown token."""
    return _EXCEPTIONS.get((component, token), _TYPES.get(token))


def tensor_name(component: str, token: str) -> str:
    if (component, token) == ("LinearComponent", "<Params>"):
        return "weight"
    snake_case = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9_]", "_", token.strip("<>")).lower()
    return _NAMES.get(token, snake_case or "data")
