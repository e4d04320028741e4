// Declares the members of an Inference. Each instruction set includes this in its namespace.
void conv(const Conv&);
void conv_backward(const ConvBackward&);
void differences(const Differences&);
void weighted_mean(const WeightedMean&);
void photo_input(const PhotoInput&);
void photo_output(const PhotoOutput&);

inline constexpr Inference kInference = {conv,          conv_backward, differences,
                                         weighted_mean, photo_input,   photo_output};
