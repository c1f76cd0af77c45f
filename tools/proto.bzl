"""C++ messages from the files in proto/stepscope/v1, or from a package's own."""

load(":cc.bzl", "cc_library")

def cc_proto(name, imports = [], alwayslink = False, folder = "stepscope/v1/"):
    """Builds `name`.proto as the library `name`, included as "stepscope/v1/`name`.pb.h".

    Args:
      name: the file's name, without its extension.
      imports: the names of the files that it imports.
      alwayslink: for a file whose descriptors are found by name, not through a class.
      folder: where the file is in its package. With "", it is included by its whole path.
    """
    stem = folder + name
    native.filegroup(
        name = name + "_sources",
        srcs = [stem + ".proto"] + [":%s_sources" % other for other in imports],
    )
    native.genrule(
        name = name + "_generate",
        srcs = [":%s_sources" % name],
        outs = [stem + ".pb.cc", stem + ".pb.h"],
        cmd = "$(location @env//:bin/protoc) -I{0} --cpp_out=$(RULEDIR) {0}/{1}.proto".format(native.package_name(), stem),
        tools = ["@env//:bin/protoc"],
    )
    cc_library(
        name = name,
        srcs = [stem + ".pb.cc"],
        hdrs = [stem + ".pb.h"],
        copts = ["-w"],
        tuning = "light",
        includes = ["."] if folder else [],
        tags = ["generated"],
        alwayslink = alwayslink,
        deps = [":" + other for other in imports] + ["@env//:protobuf"],
    )
