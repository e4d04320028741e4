// Wine 8 lacks bcryptprimitives.dll, from which libraries written in Rust take random numbers.
#include <windows.h>

#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE* data, SIZE_T size) {
  return RtlGenRandom(data, (ULONG)size);
}
