// Every error gives its cause and a fix, and has a code for programs to tell them apart.

export class ModelError extends Error {
  name = "ModelError";

  // Without a fix, the cause is the whole message.
  constructor(code, cause, fix) {
    super(fix === undefined ? cause : `${cause}. Fix: ${fix}.`);
    this.code = code;
  }
}

export function corrupted(why) {
  const fix = "download it again, or export it again";
  return new ModelError("corrupted", `The model file is corrupted: ${why}`, fix);
}

export function mismatched(url) {
  const fix = "upload all of the model's folder from one export, clear the host's cache, and load it again";
  return new ModelError("corrupted", `The file ${url} is not the one that its config.json was exported with`, fix);
}

export function foreign(why) {
  const fix = "pass a file that torch_webgpu.export wrote";
  return new ModelError("foreign", `This is not a torch-webgpu model file: ${why}`, fix);
}

// A document that lacks a field fails wherever that is first read.
export function trusting(read) {
  try {
    return read();
  } catch (error) {
    throw error instanceof ModelError ? error : corrupted(`it is malformed (${error.message})`);
  }
}

export function ensure(holds, why) {
  if (!holds) throw corrupted(why);
}

export function badInput(cause, fix) {
  return new ModelError("input", cause, fix);
}

export function gpuFailure(why) {
  const fix = "update the browser, or load the model with {baseline: true}";
  return new ModelError("gpu", `The GPU failed: ${why}`, fix);
}

export function gpuLost(why) {
  return new ModelError("gpu", `The GPU was lost (${why})`, "load the model again");
}

export function modelDisposed() {
  return new ModelError("disposed", "The model was disposed of", "load it again");
}
