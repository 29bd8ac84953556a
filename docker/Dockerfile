# From the checkout: docker build -f docker/Dockerfile --target cpu -t scopewise:cpu .
# The targets are cpu, gpu, tensorrt and train. BASE is any Debian 12 or later.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS system
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates python3 \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/* /var/cache/debconf/*-old \
        /usr/share/info/* /usr/share/locale/* /usr/share/man/*/* \
    && find /usr/share/doc -type f ! -name copyright -delete \
    && useradd --uid 10001 --no-log-init --create-home scopewise \
    && install -d -o scopewise -g scopewise /data /models /cache

# One layer, or what was removed from the base would still be in the image.
FROM scratch AS runtime
COPY --from=system / /
ENV PATH=/opt/scopewise/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin PYTHONUNBUFFERED=1
WORKDIR /data

FROM runtime AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends binutils python3-venv \
    && python3 -m venv /opt/scopewise
ARG PIP_INDEX_URL
COPY . /source
ENV PIP_CONSTRAINT=/source/constraints-gpu.txt PIP_NO_CACHE_DIR=1
RUN mkdir -p /source/docker/wheels
ENV INSTALL="pip install --no-compile --find-links /source/docker/wheels"

FROM build AS build-cpu
RUN $INSTALL '/source[cpu,s3]' && python /source/docker/slim.py

# CUDA, cuBLAS and cuDNN come as wheels. The host supplies only the driver, r580 or later.
FROM build AS build-gpu
RUN $INSTALL '/source[gpu,s3]' && python /source/docker/slim.py

FROM build AS build-tensorrt
RUN $INSTALL --no-deps --target /opt/tensorrt tensorrt-cu13-libs

# Importing compiles the modules that training uses, which are a small part of all.
FROM build AS build-train
RUN $INSTALL '/source[cpu,train]' \
    && python -c 'import onnxscript, timm, scopewise_training.experiments'

FROM runtime AS train
COPY --from=build-train /opt/scopewise /opt/scopewise
# The image has no C compiler, which torch's Triton kernels would need.
ENV HF_HOME=/cache NVIDIA_DRIVER_CAPABILITIES=compute,utility TORCH_DISABLE_NATIVE_JIT=1
USER 10001
VOLUME /cache
ENTRYPOINT ["scopewise"]
CMD ["train", "--help"]

FROM runtime AS serving
ENV SCOPEWISE_HOST=0.0.0.0 SCOPEWISE_DATA=/data SCOPEWISE_MODELS=/models
USER 10001
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["scopewise"]
CMD ["serve"]

FROM serving AS gpu
COPY --from=build-gpu /opt/scopewise /opt/scopewise
# `video` brings the driver's NVDEC library.
ENV SCOPEWISE_DEVICE=cuda SCOPEWISE_CACHE=/cache NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
VOLUME /cache

FROM gpu AS tensorrt
COPY --from=build-tensorrt /opt/tensorrt /opt/tensorrt
ENV SCOPEWISE_DEVICE=tensorrt PYTHONPATH=/opt/tensorrt

FROM serving AS cpu
COPY --from=build-cpu /opt/scopewise /opt/scopewise
