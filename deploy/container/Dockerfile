# From the repository's root: docker build -f deploy/container/Dockerfile -t bsk .
ARG CUDA=13.0.1

FROM nvidia/cuda:${CUDA}-devel-ubuntu24.04 AS build
WORKDIR /source
COPY . .
RUN deploy/install-packages file dpkg-dev \
    && cmake -S . -B build \
    && cmake --build build --parallel "$(nproc)" \
    && cpack --config build/CPackConfig.cmake -B /package

FROM nvidia/cuda:${CUDA}-runtime-ubuntu24.04
RUN --mount=from=build,source=/package,target=/package \
    apt-get update \
    && apt-get install -y --no-install-recommends systemd-standalone-sysusers /package/bsk_*.deb \
    && rm -r /var/lib/apt/lists \
    && install -d -o bsk -g bsk /run/bsk
USER bsk
ENTRYPOINT ["bskd"]
