// Declares the members of an Inference. Each instruction set includes this in its namespace.
void conv(const Conv&, const Share&);
void gated(const Gated&, const Share&);
void row_means(const RowMeans&, const Share&);
void conv_backward(const ConvBackward&);
void differences(const Differences&);
void weighted_mean(const WeightedMean&);
void photo_input(const PhotoInput&);
void photo_output(const PhotoOutput&);

inline constexpr Inference kInference = {conv,        gated,         row_means,   conv_backward,
                                         differences, weighted_mean, photo_input, photo_output};
