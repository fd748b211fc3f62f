// A Windows program that compiles HLSL files with dxcompiler.dll, with the arguments that wgpu gives.
// It prints the size of each one's DXIL, or its errors.
//
// Usage: dxc_caller DLL FILE...
#include <stdio.h>
#include <windows.h>

// The few parts of dxcapi.h that it needs. A COM object starts with its table of methods.
typedef struct { void **methods; } Object;
typedef struct { const void *text; SIZE_T size; UINT encoding; } Source;
static const GUID COMPILER = {0x73e22d93, 0xe6ce, 0x47f3, {0xb5, 0xbf, 0xf0, 0x66, 0x4f, 0x39, 0xc1, 0xb0}};
static const GUID I_COMPILER_3 = {0x228b4687, 0x5a6a, 0x4730, {0x90, 0x0c, 0x97, 0x02, 0xb2, 0x20, 0x3f, 0x54}};
static const GUID I_RESULT = {0xcedb484a, 0xd4e9, 0x445a, {0xb9, 0x91, 0xca, 0x21, 0xca, 0x15, 0x7d, 0xc2}};
enum { COMPILE = 3, GET_STATUS = 3, GET_RESULT = 4, GET_ERRORS = 5, GET_POINTER = 3, GET_SIZE = 4 };
#define CALL(type, object, method, ...) ((type(*)())(object)->methods[method])(object, ##__VA_ARGS__)

int main(int argc, char **argv) {
    static char text[1 << 24];
    HMODULE library = LoadLibraryA(argv[1]);
    HRESULT (*create)() = library ? (void *)GetProcAddress(library, "DxcCreateInstance") : NULL;
    Object *compiler, *result, *blob;
    if (!create || FAILED(create(&COMPILER, &I_COMPILER_3, &compiler))) {
        printf("DXC did not load: error %lu\n", GetLastError());
        return 1;
    }
    const wchar_t *arguments[] = {L"-E", L"main", L"-T", L"cs_6_0", L"-HV", L"2018", L"-no-warnings", L"-Ges"};
    for (int at = 2; at < argc; at++) {
        FILE *file = fopen(argv[at], "rb");
        if (!file) return 1;
        Source source = {text, fread(text, 1, sizeof text, file), CP_UTF8};
        fclose(file);
        HRESULT status;
        UINT32 count = ARRAYSIZE(arguments);
        if (FAILED(CALL(HRESULT, compiler, COMPILE, &source, arguments, count, NULL, &I_RESULT, &result))) return 1;
        CALL(HRESULT, result, GET_STATUS, &status);
        CALL(HRESULT, result, SUCCEEDED(status) ? GET_RESULT : GET_ERRORS, &blob);
        int size = CALL(SIZE_T, blob, GET_SIZE);
        if (SUCCEEDED(status)) printf("compiled %s to %d bytes\n", argv[at], size);
        else printf("refused %s: %.*s\n", argv[at], size, CALL(char *, blob, GET_POINTER));
        fflush(stdout);
    }
}
