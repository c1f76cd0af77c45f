// `npm run types` generates these from proto/. Their fromJSON fills in the zeros that proto JSON
// omits, and makes numbers of 64-bit integers and Dates of timestamps.
export * from "../../generated/index.stepscope.v1";
