// Declares the members of an Inference. Each instruction set includes this in its namespace.
void conv(const Conv&, const Share&);
void gated(const Gated&, const Share&);
void row_means(const RowMeans&, const Share&);
void conv_backward(const ConvBackward&);
void differences(const Differences&);
void weighted_mean(const WeightedMean&);
void colour_hints(const ColourHints&);
void photo_output(const PhotoOutput&);
void colour_planes(const ColourPlanes&);
void convert(const Conversion&);
std::vector<int64_t> standing_out(const Images&, float, float, Isolation);
void tame(const Taming&);
void untame(const Taming&);
void give_light(const Light&);
void micrograph_output(const MicrographOutput&);
void to_blocks(const Images&, const Images&);
void from_blocks(const Images&, const Images&, const Images&);
void hints(const Hints&);
void bound(const Bound&);
void patch_features(const PatchFeatures&);
void play(const Tape&, float* memory);

inline constexpr Inference kInference = {
    conv,          gated,        row_means,    conv_backward, differences,
    weighted_mean, colour_hints, photo_output, colour_planes, convert,
    standing_out,  tame,         untame,       give_light,    micrograph_output,
    to_blocks,     from_blocks,  hints,        bound,         patch_features,
    play};
