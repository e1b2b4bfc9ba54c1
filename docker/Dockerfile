# Both images, built from the repository's root. The defaults make the CUDA one;
# EXTRA=server and DEVICE=cpu make the CPU one. The base needs glibc, useradd, and python3 (3.11+) with venv.
ARG BASE=python:3.12-slim

FROM ${BASE} AS build
ARG EXTRA=cuda13
WORKDIR /src
COPY pyproject.toml constraints.txt docker/requirements.py ./
RUN python3 requirements.py "${EXTRA}" > requirements.txt \
    && python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --requirement requirements.txt --constraint constraints.txt
COPY README.md ./
COPY schemas schemas
COPY client client
COPY server server
RUN /opt/venv/bin/pip install --no-cache-dir --no-compile --no-deps --no-warn-script-location --prefix /opt/app . \
    && python3 -m compileall -q /opt/app/lib

FROM ${BASE}
# CuPy keeps its compiled kernels in the home folder.
RUN useradd --uid 10001 --user-group --create-home --shell /usr/sbin/nologin tensorwire \
    && install -d -o tensorwire -g tensorwire -m 700 /data
# The dependencies have a layer of their own, which a change to the source leaves as it is.
COPY --from=build /opt/venv /opt/venv
COPY --from=build /opt/app /opt/venv
COPY --chmod=644 docker/healthcheck.py /opt/healthcheck.py
# Never "auto": an image that is meant for a GPU must not run quietly on the CPU.
ARG DEVICE=cuda:0
ENV PATH=/opt/venv/bin:${PATH} \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    TENSORWIRE_DEVICE=${DEVICE} \
    TENSORWIRE_HOST=0.0.0.0 \
    TENSORWIRE_PORT=8470 \
    TENSORWIRE_DATA_DIR=/data \
    TENSORWIRE_CACHE_DIR=/data/kernels
USER 10001:10001
WORKDIR /home/tensorwire
VOLUME /data
EXPOSE 8470
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s --retries=3 \
    CMD ["python", "/opt/healthcheck.py"]
ENTRYPOINT ["tensorwire"]
CMD ["serve"]
