# From the project's root: docker build -f deploy/Dockerfile -t dicomnode .
FROM python:3.11-slim AS wheels
# cpu, or cuda for an NVIDIA GPU
ARG TORCH=cpu
# For cpu: PyTorch's index of CPU builds, or a mirror of it
ARG PIP_EXTRA_INDEX_URL
COPY . /source
RUN /source/deploy/wheels.sh /wheels "$TORCH"

FROM python:3.11-slim
RUN --mount=from=wheels,source=/wheels,target=/wheels PIP_NO_CACHE_DIR=1 /wheels/install.sh
RUN useradd --uid 10001 --no-create-home dicomnode \
    && install -d -o dicomnode -m 700 /var/lib/dicomnode
ENV PATH=/opt/dicomnode/bin:$PATH NUMBA_CACHE_DIR=/tmp/numba MPLCONFIGDIR=/tmp/matplotlib
USER 10001
# Commands find ae_config.toml here.
WORKDIR /etc/dicomnode
VOLUME /var/lib/dicomnode
EXPOSE 11112 8080
HEALTHCHECK --interval=60s --timeout=30s --start-period=120s CMD dicomnode health || exit 1
ENTRYPOINT ["dicomnode"]
CMD ["serve"]
