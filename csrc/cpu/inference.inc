// Declares the members of an Inference. Each instruction set includes this in its namespace.
void conv(const Conv&);
void photo_input(const PhotoInput&);
void photo_output(const PhotoOutput&);

inline constexpr Inference kInference = {conv, photo_input, photo_output};
