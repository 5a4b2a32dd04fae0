<mujoco model="cartpole">
  <option integrator="implicitfast">
    <flag constraint="disable"/>
  </option>
  <statistic center="0 0 1.3" extent="3"/>
  <visual>
    <global azimuth="90" elevation="-10"/>
    <headlight ambient="0.45 0.45 0.45" diffuse="0.4 0.4 0.4" specular="0 0 0"/>
  </visual>
  <default>
    <geom contype="0" conaffinity="0"/>
  </default>
  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.62 0.76 0.92" rgb2="0.95 0.96 0.98" width="32" height="192"/>
  </asset>
  <worldbody>
    <light type="directional" dir="0 0.3 -1" diffuse="0.5 0.5 0.5" specular="0 0 0" castshadow="false"/>
    <camera name="sensor" pos="0 -5.6 1.4" xyaxes="1 0 0 0 0 1" fovy="52"/>
    <geom name="floor" type="plane" size="12 12 12" rgba="0.8 0.8 0.78 1"/>
    <geom name="rail" type="box" pos="0 0 1" size="2.6 0.02 0.02" rgba="0.35 0.37 0.4 1"/>
    <geom type="box" pos="-2.62 0 0.54" size="0.03 0.05 0.54" rgba="0.35 0.37 0.4 1"/>
    <geom type="box" pos="2.62 0 0.54" size="0.03 0.05 0.54" rgba="0.35 0.37 0.4 1"/>
    <body name="cart" pos="0 0 1">
      <joint name="slider" type="slide" axis="1 0 0" damping="0.1"/>
      <geom type="box" size="0.2 0.1 0.09" mass="1" rgba="0.15 0.35 0.75 1"/>
      <body name="pole" pos="0 -0.15 0">
        <joint name="hinge" axis="0 1 0" damping="0.002"/>
        <geom type="box" pos="0 0 0.6" size="0.05 0.04 0.6" mass="0.2" rgba="0.92 0.4 0.1 1"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor name="push" joint="slider" gear="20"/>
  </actuator>
</mujoco>
